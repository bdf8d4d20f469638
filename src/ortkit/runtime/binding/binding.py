"""`Binding`: a session's call, with outputs, state and graphs that last from one call to the next."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Mapping
from typing import Any

from ortkit.errors import BindingError
from ortkit.runtime.binding.fast_path import OutputShapeMismatch
from ortkit.runtime.binding.single_call import SingleCall
from ortkit.runtime.binding.validated_path import ValidatedPath
from ortkit.runtime.locks import NO_LOCK
from ortkit.vendors.nvidia.cuda.gpus import NestedLock


class Binding:
    """Made by `Session.bind`. Call it with a feed, for a dict of outputs that the next call may overwrite.

    Calls from several threads take turns. An error leaves the binding usable, and its fed-back state as it was.
    """

    def __init__(self, calls: ValidatedPath, fresh: SingleCall | None = None) -> None:
        """Wraps the validated path. With no buffers, state or graphs, `fresh` takes the calls that reuse nothing."""
        self._single_call, self._shapes_changed = fresh, False
        self._shapes: list[object] | None = None
        self._calls: ValidatedPath | None = calls
        engine, own = calls.engine, threading.Lock()
        self._call_lock: contextlib.AbstractContextManager[Any] = own if engine.lock is NO_LOCK else engine.lock
        self._lock = self._call_lock
        """What freeing needs. On CUDA that is not the session's lock, which a finalizer could wait for forever."""
        if engine.gpu:
            self._call_lock, self._lock = NestedLock(own, engine.lock), NestedLock(own, engine.gpu)

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        with self._call_lock:
            calls = self._calls
            if calls is None:
                raise BindingError("binding", "an open one", "one that is closed")
            try:
                results = calls.fast_path.repeat(feed) if calls.fast_path else None
            except OutputShapeMismatch:
                return calls.call(feed, is_retry=True)
            if results is None and self._single_call and self._shapes_keep_changing(feed):
                results = self._single_call.through_run(feed)
            return calls.call(feed) if results is None else results

    @property
    def graphs(self) -> int:
        """The number of graphs that are captured."""
        calls = self._calls
        return len(calls.graphs or ()) if calls else 0

    def reset(self) -> None:
        """Forgets the fed-back state, so the next call supplies it."""
        with self._lock:
            if self._calls:
                self._calls.reset()

    def close(self) -> None:
        """Frees the buffers and graphs, and lets go of the caller's tensors. Results stay valid."""
        with self._lock:
            memory = self._calls.engine.memory(self._calls.engine.device) if self._calls else None
            self._calls = self._single_call = None
            if memory:
                memory.trim()

    def __del__(self) -> None:
        """Closes the binding, except at exit, when a daemon thread may have died holding the lock."""
        if not sys.is_finalizing():
            self.close()

    def __enter__(self) -> Binding:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _shapes_keep_changing(self, feed: Any) -> bool:
        shapes = [getattr(tensor, "shape", None) for tensor in feed.values()] if type(feed) is dict else []
        changed_before = self._shapes_changed
        self._shapes, self._shapes_changed = shapes, self._shapes not in (None, shapes)
        return changed_before and self._shapes_changed
