"""How a session was made. Graph capture is chosen at that moment, so switching it takes a second session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnxruntime

from ortkit.runtime.binding import memory
from ortkit.runtime.provider_args import Provider
from ortkit.runtime.source import ModelSource
from ortkit.standalone.providers import NoRetry, insist, release_of


class _Capture(NamedTuple):
    switch: str
    """The provider's option."""
    numbers_graphs: bool
    """Whether a run's `gpu_graph_id` chooses among several graphs, or none. Otherwise a session is one graph."""
    off_and_on: tuple[str, str] = ("0", "1")


CAPTURES = {
    "CUDAExecutionProvider": _Capture("enable_cuda_graph", release_of(onnxruntime) >= (1, 18)),
    "TensorrtExecutionProvider": _Capture("trt_cuda_graph_enable", False, ("False", "True")),
    **({"WebGpuExecutionProvider": _Capture("enableGraphCapture", True)} if memory.KNOWS_WEBGPU else {}),
}


class _StrictSession(NoRetry, onnxruntime.InferenceSession):  # type: ignore[misc]
    pass


class SessionConfig(NamedTuple):
    source: ModelSource
    options: Any
    providers: list[Provider]
    keywords: Mapping[str, Any]
    captures: bool

    @classmethod
    def of(
        cls,
        session: Any,
        source: ModelSource | None = None,
        providers: Sequence[Provider] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> SessionConfig:
        """`providers` are the ones asked for, if known: a session does not report all of their options."""
        reported, asked = session.get_provider_options(), dict(providers)
        obtained = [(name, asked.get(name, reported.get(name, {}))) for name in session.get_providers()]
        switches = {str(settings.get(CAPTURES[name].switch)).lower() for name, settings in obtained if name in CAPTURES}
        on_webgpu = memory.KNOWS_WEBGPU and session._sess.is_webgpu_graph_capture_enabled()
        captures = on_webgpu or not switches.isdisjoint({"1", "true"})
        source = source or ModelSource.of(session._model_path or session._model_bytes)
        return cls(source, session._sess_options_initial, obtained, keywords or {}, captures)

    @property
    def provider(self) -> str:
        return self.providers[0][0]

    @property
    def numbers_graphs(self) -> bool:
        return self.provider in CAPTURES and CAPTURES[self.provider].numbers_graphs

    def with_capture(self, captures: bool) -> SessionConfig:
        """Only the first provider ever captures."""
        providers = [(name, dict(settings)) for name, settings in self.providers]
        for name, settings in providers:
            if name in CAPTURES:
                settings[CAPTURES[name].switch] = CAPTURES[name].off_and_on[captures and name == self.provider]
        return self._replace(providers=providers, captures=captures)

    def make(self) -> Any:
        session = _StrictSession(self.source.unchanged(), self.options, self.providers, **self.keywords)
        insist(session, self.provider)
        return session
