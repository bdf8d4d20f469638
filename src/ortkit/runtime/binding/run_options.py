"""`RunOptions` for a run that the host waits for, and for one that is only queued."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnxruntime

NO_GRAPH = -1
_GRAPH, _NO_WAIT = "gpu_graph_id", "disable_synchronize_execution_providers"
_FATAL = 4


class Options(NamedTuple):
    waited: Any
    queued: Any
    never_waits: bool = False
    """Whether even `waited` returns before the run is complete."""

    @classmethod
    def of(cls, graph: int | None, quiet: bool = False) -> Options:
        queued = run_options(graph, quiet)
        queued.add_run_config_entry(_NO_WAIT, "1")
        return cls(run_options(graph, quiet), queued)

    @classmethod
    def given(cls, options: Any) -> Options:
        """Returns the caller's own, unchanged: the caller may use them to end the run."""
        return cls(options, options, _entry(options, _NO_WAIT) not in ("", "0"))


def run_options(graph: int | None = NO_GRAPH, quiet: bool = False) -> Any:
    options = onnxruntime.RunOptions()
    if graph is not None:
        options.add_run_config_entry(_GRAPH, str(graph))
    if quiet:
        options.log_severity_level = _FATAL
    return options


def graph_of(options: Any) -> int:
    return int(_entry(options, _GRAPH) or 0)


def _entry(options: Any, name: str) -> str:
    try:
        return str(options.get_run_config_entry(name))
    except RuntimeError:
        return ""
