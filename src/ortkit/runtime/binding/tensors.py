"""The boundary: the caller's tensors become checked views, and results find their library and device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import onnxruntime

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.adapters import NUMPY, ORTVALUE, adapter_for
from ortkit.runtime.binding.adapters.base import Adapter, Locator
from ortkit.runtime.binding.dtypes import Element
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.signature import Port
from ortkit.runtime.binding.views import ANY_GPU, HOST, Place, View
from ortkit.vendors.nvidia.cuda import driver

if TYPE_CHECKING:
    from ortkit.runtime.binding.ordering import Order


class Given(NamedTuple):
    """One of the caller's tensors, of the type and shape that its port wants."""

    tensor: Any
    adapter: Adapter
    view: View

    @classmethod
    def at(cls, engine: Engine, port: Port, tensor: Any) -> Given:
        kind: type = type(tensor)
        adapter = adapter_for(kind)
        if adapter is None:
            raise port.error(f"a NumPy, PyTorch, CuPy, JAX or DLPack tensor or an OrtValue, {port}", kind.__name__)
        try:
            view = adapter.view_for(tensor, engine.stream)
            if view.place == ANY_GPU:
                view = view._replace(place=engine.place if engine.gpu else Place("cuda"))
            if port.role == "input" and not engine.reaches(view.place) and memory.is_known(view.place):
                memory.at(view.place)  # from which it will be copied, if its driver works
        except Exception as error:
            raise _unreadable(port, tensor, error) from error
        port.check(view)
        if not view.address and view.size and memory.is_known(view.place):
            raise port.error(str(port), "a tensor with no memory")
        return cls(tensor, adapter, view)

    def locator(self, engine: Engine, for_writing: bool = False) -> Locator | None:
        """Returns a locator that also tells pinned memory from plain, as a call orders them differently."""
        locate = self.adapter.locator(self.tensor, for_writing)
        if not (locate and engine.gpu and self.view.place == HOST):
            return locate
        was_pinned = self.is_pinned(engine)

        def locate_on_host(other: Any) -> int:
            address = locate(other)
            return address if driver.is_pinned(address) == was_pinned else 0

        return locate_on_host

    def is_pinned(self, engine: Engine) -> bool:
        """Whether it is in host memory that a GPU's queued work may read or write."""
        if self.view.place != HOST:
            return False
        return driver.is_pinned(self.view.address) if engine.gpu else self.adapter.is_pinned(self.tensor)


def readable(order: Order, port: Port, given: Given) -> View:
    """Returns the tensor's own view if the engine can read that, and else a copy's."""
    tensor, adapter, view = given
    if view.value is None and memory.native_type(view.element) is None:
        raise port.error(f"ONNX Runtime 1.20 or later, to bind {view.element.name}", onnxruntime.__version__)
    if order.engine.reaches(view.place) and not view.flaw:
        return view
    try:
        if not memory.is_known(view.place):
            return adapter.downloaded(tensor)
        if view.flaw:
            view = adapter.packed(tensor)
            order.follow(adapter, view)
        return view if order.engine.reaches(view.place) else memory.duplicate(view, HOST)
    except Exception as error:
        raise _unreadable(port, tensor, error) from error


def writable(engine: Engine, port: Port, tensor: Any) -> Given:
    """Returns an output buffer. A copy would be of no use here, so every flaw is an error."""
    given = Given.at(engine, port, tensor)
    view = given.view
    if not engine.reaches(view.place):
        places = " or ".join(map(str, dict.fromkeys([engine.place, HOST])))
        raise port.error(f"a buffer on {places}, where the session is", f"one on {view.place}")
    if view.flaw:
        raise port.error("a contiguous buffer in ONNX's layout", f"one that is {view.flaw}")
    if not view.is_writable:
        reason = "requires grad" if getattr(tensor, "requires_grad", False) else "is read-only"
        raise port.error("a writable buffer", f"one that {reason}")
    return given


class Destination(NamedTuple):
    """The library and the device that results go to: those of the first input."""

    adapter: Adapter = NUMPY
    place: Place = HOST
    like: Any = None

    @classmethod
    def of(cls, inputs: Iterable[Given]) -> Destination:
        for tensor, adapter, view in inputs:
            return cls(adapter, view.place, tensor)
        return cls()

    def is_like(self, other: Destination) -> bool:
        return self.adapter is other.adapter and self.place == other.place

    def nearest(self, engine: Engine) -> Place:
        return self.place if engine.reaches(self.place) else HOST

    def holder(self, element: Element) -> Adapter:
        """Returns the library that results of this type come in."""
        return self.adapter if self.adapter.holds(element, self.like) else ORTVALUE


def _unreadable(port: Port, tensor: Any, error: Exception) -> Exception:
    return port.error(str(port), f"an unreadable {type(tensor).__name__}: {error}")
