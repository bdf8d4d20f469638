"""Which provider runs each node of a session."""

from __future__ import annotations

from typing import Any

from ortkit.errors import OrtkitError
from ortkit.standalone.providers import release_of

_SWITCH = "session.record_ep_graph_assignment_info"
_FIRST_RELEASE = (1, 24)
# Until then the record leaves out the nodes of a provider that changes their layout to NHWC.
_FIRST_RELEASE_WITH_ANY_LAYOUT = (1, 31)
_KEEP_THE_LAYOUT = (
    "CPUExecutionProvider",
    "CUDAExecutionProvider",
    "TensorrtExecutionProvider",
    "AzureExecutionProvider",
)


def record(ort: Any, options: Any) -> None:
    """Has the placement recorded, unless the caller has decided either way."""
    if release_of(ort) >= _FIRST_RELEASE:
        try:
            options.get_session_config_entry(_SWITCH)
        except RuntimeError:
            options.add_session_config_entry(_SWITCH, "1")


def read(ort: Any, session: Any) -> dict[str, list[str]]:
    settings = session.get_provider_options()
    changes_layout = any(
        name not in _KEEP_THE_LAYOUT or settings.get(name, {}).get("prefer_nhwc") == "1"
        for name in session.get_providers()
    )
    needed = _FIRST_RELEASE_WITH_ANY_LAYOUT if changes_layout else _FIRST_RELEASE
    if release_of(ort) < needed:
        raise OrtkitError(
            f"ONNX Runtime {ort.__version__} can't tell where the nodes of a {session.get_providers()[0]} session run:"
            f" that takes {'.'.join(map(str, needed))} or later"
        )
    if session.get_session_options().get_session_config_entry(_SWITCH) != "1":
        raise OrtkitError(f"the placement was not recorded, because the session's options switch off {_SWITCH}")
    placement: dict[str, list[str]] = {}
    for subgraph in session.get_provider_graph_assignment_info():
        placement.setdefault(subgraph.ep_name, []).extend(node.name or node.op_type for node in subgraph.get_nodes())
    return placement
