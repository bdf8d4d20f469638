"""Turns the caller's tensors into validated views, and decides the library and device of the results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from ortkit.runtime.binding import memory
from ortkit.runtime.binding.adapters import ACCEPTED_TENSORS, NUMPY, ORTVALUE, adapter_for
from ortkit.runtime.binding.adapters.base import Adapter, AddressGetter
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.engine import Engine
from ortkit.runtime.binding.signature import TensorSpec
from ortkit.runtime.binding.views import ANY_GPU, HOST, MemoryDevice, View
from ortkit.vendors.nvidia.cuda import driver


class UserTensor(NamedTuple):
    """One of the caller's tensors, of the type and shape that the model declares."""

    tensor: Any
    adapter: Adapter
    view: View

    @classmethod
    def validate(cls, engine: Engine, spec: TensorSpec, tensor: Any) -> UserTensor:
        kind: type = type(tensor)
        adapter = adapter_for(kind)
        if adapter is None:
            raise spec.error(f"{ACCEPTED_TENSORS}, {spec}", kind.__name__)
        try:
            view = adapter.view_for(tensor, engine.stream)
            if view.device == ANY_GPU:
                view = view._replace(device=engine.device if engine.gpu else MemoryDevice("cuda"))
            if spec.role == "input" and not engine.reaches(view.device) and memory.is_known(view.device):
                memory.at(view.device)  # from which it will be copied, if its driver works
        except Exception as error:
            raise spec.unreadable(tensor, error) from error
        spec.check(view)
        if not view.address and view.size and memory.is_known(view.device):
            raise spec.error(str(spec), "a tensor with no memory")
        return cls(tensor, adapter, view)

    def address_getter(self, engine: Engine, for_writing: bool = False) -> AddressGetter | None:
        """Returns the adapter's getter, made to tell pinned memory from plain, as a call orders them differently."""
        get_address = self.adapter.address_getter(self.tensor, for_writing)
        if not (get_address and engine.gpu and self.view.device == HOST):
            return get_address
        was_pinned = self.is_pinned(engine)

        def get_host_address(other: Any) -> int:
            address = get_address(other)
            return address if driver.is_pinned(address) == was_pinned else 0

        return get_host_address

    def is_pinned(self, engine: Engine) -> bool:
        """Tells whether the tensor is in host memory that a GPU's queued work may read or write."""
        if self.view.device != HOST:
            return False
        return driver.is_pinned(self.view.address) if engine.gpu else self.adapter.is_pinned(self.tensor)


def writable(engine: Engine, spec: TensorSpec, tensor: Any) -> UserTensor:
    """Validates an output buffer. A copy would be of no use here, so any layout problem is an error."""
    given = UserTensor.validate(engine, spec, tensor)
    view = given.view
    if not engine.reaches(view.device):
        devices = " or ".join(map(str, dict.fromkeys([engine.device, HOST])))
        raise spec.error(f"a buffer on {devices}, where the session is", f"one on {view.device}")
    if view.layout_problem:
        raise spec.error("a contiguous buffer in ONNX's layout", f"one that is {view.layout_problem}")
    if not view.is_writable:
        reason = "requires grad" if getattr(tensor, "requires_grad", False) else "is read-only"
        raise spec.error("a writable buffer", f"one that {reason}")
    return given


class Destination(NamedTuple):
    """The library and the device that results go to: those of the first input."""

    adapter: Adapter = NUMPY
    device: MemoryDevice = HOST
    like: Any = None

    @classmethod
    def of(cls, inputs: Iterable[UserTensor]) -> Destination:
        first = next(iter(inputs), None)
        return cls(first.adapter, first.view.device, first.tensor) if first else cls()

    def is_like(self, other: Destination) -> bool:
        return self.adapter is other.adapter and self.device == other.device

    def nearest(self, engine: Engine) -> MemoryDevice:
        return self.device if engine.reaches(self.device) else HOST

    def adapter_for(self, element: ElementType) -> Adapter:
        """Returns the library that results of this type come in."""
        return self.adapter if self.adapter.supports(element, self.like) else ORTVALUE
