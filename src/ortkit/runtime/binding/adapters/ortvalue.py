"""ONNX Runtime's own `OrtValue`, which holds whatever no other library can."""

from __future__ import annotations

import weakref
from typing import Any

from onnxruntime import OrtValue

from ortkit.errors import OrtkitError
from ortkit.runtime.binding import cuda, dtypes, memory
from ortkit.runtime.binding.adapters.base import Adapter, Locator, Probe
from ortkit.runtime.binding.dtypes import Element
from ortkit.runtime.binding.views import WEBGPU, Place, View
from ortkit.runtime.locks import lock_of

_guarded: weakref.WeakSet[Any] = weakref.WeakSet()


class OrtValueAdapter(Adapter):
    def handles(self, kind: type) -> bool:
        return issubclass(kind, OrtValue)

    def view(self, tensor: Any) -> View:
        value = tensor._get_c_value()
        if not (value.has_value() and value.is_tensor()):
            raise OrtkitError("it holds no dense tensor")
        element = dtypes.BY_ONNX_TYPE.get(value.data_type()) or Element(value.data_type())
        source = tensor._numpy_obj  # `ortvalue_from_numpy` shares its memory
        is_writable = source is None or source.flags.writeable
        place = _place(tensor)
        _free_under_lock(tensor, place)
        return memory.view_of_value(value, element, place)._replace(owner=tensor, is_writable=is_writable)

    def locator(self, tensor: Any, for_writing: bool) -> Locator:
        known = self.view(tensor)

        def locate(other: Any) -> int:
            if other is tensor:
                return known.address
            view = self.view(other) if isinstance(other, OrtValue) else None
            return view.address if view and view.layout == known.layout else 0

        return locate

    def probes(self, tensor: Any) -> list[Probe]:
        return []

    def holds(self, element: Element, like: Any) -> bool:
        return True

    def wrap(self, view: View, like: Any) -> Any:
        tensor = OrtValue(view.value)
        _free_under_lock(tensor, view.place)
        return tensor


def _free_under_lock(tensor: Any, place: Place) -> None:
    """On WebGPU, a buffer that one thread frees during another's run ends up with two owners."""

    def free(attributes: dict[str, Any]) -> None:
        with lock_of(place.kind):
            attributes.clear()

    if place == WEBGPU and tensor not in _guarded:
        _guarded.add(tensor)
        weakref.finalize(tensor, free, vars(tensor)).atexit = False


def _place(tensor: Any) -> Place:
    kind = tensor.device_name()
    if kind == "cuda":
        return cuda.place_of_value(tensor._get_c_value())
    session = getattr(tensor, "_session", None)
    return Place(kind, session.webgpu_context_id() if session and kind == "webgpu" else 0)
