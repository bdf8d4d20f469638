"""The tensors that `ortkit.unsafe.tensor_at` makes."""

from __future__ import annotations

from typing import Any

from ortkit.runtime.binding.adapters.base import Adapter, AddressGetter
from ortkit.runtime.binding.adapters.numpy import NumPyAdapter
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.raw import RawTensor
from ortkit.runtime.binding.views import HOST, View


class RawAdapter(Adapter):
    """Adapts raw tensors. They have no library, so results are NumPy's on the host, and `OrtValue`s elsewhere."""

    def handles(self, kind: type) -> bool:
        return issubclass(kind, RawTensor)

    def view(self, tensor: RawTensor) -> View:
        return tensor._view

    def address_getter(self, tensor: RawTensor, for_writing: bool) -> AddressGetter:
        layout = tensor._view.layout
        return lambda other: other._view.address if type(other) is RawTensor and other._view.layout == layout else 0

    def supports(self, element: ElementType, like: RawTensor) -> bool:
        return like._view.device == HOST and element.dtype is not None

    def wrap(self, view: View, like: RawTensor) -> Any:
        return NumPyAdapter().wrap(view)
