"""Reads which provider runs each node of a session."""

from __future__ import annotations

from typing import Any

import onnxruntime

from ortkit.catalog.providers import device_named
from ortkit.errors import OrtkitError
from ortkit.runtime.ort_compat import NHWC_PLACEMENT_SINCE, PLACEMENT_SINCE, RELEASE

_SWITCH = "session.record_ep_graph_assignment_info"


def record(options: Any) -> None:
    """Switches the recording of the placement on, unless the caller has decided either way."""
    if RELEASE >= PLACEMENT_SINCE:
        try:
            options.get_session_config_entry(_SWITCH)
        except RuntimeError:
            options.add_session_config_entry(_SWITCH, "1")


def read(session: Any) -> dict[str, list[str]]:
    """Returns the names of the nodes that each provider runs. Raises `OrtkitError` if they were not recorded."""
    providers, settings = session.get_providers(), session.get_provider_options()
    changes_layout = any(
        not device_named(name).keeps_layout or settings.get(name, {}).get("prefer_nhwc") == "1" for name in providers
    )
    needed = NHWC_PLACEMENT_SINCE if changes_layout else PLACEMENT_SINCE
    if needed > RELEASE:
        raise OrtkitError(
            f"ONNX Runtime {onnxruntime.__version__} can't tell where the nodes of a {providers[0]} session run:"
            f" that takes {'.'.join(map(str, needed))} or later"
        )
    if session.get_session_options().get_session_config_entry(_SWITCH) != "1":
        raise OrtkitError(f"the placement was not recorded, because the session's options switch off {_SWITCH}")
    placement: dict[str, list[str]] = {}
    for subgraph in session.get_provider_graph_assignment_info():
        placement.setdefault(subgraph.ep_name, []).extend(node.name or node.op_type for node in subgraph.get_nodes())
    return placement
