"""What ortkit needs to know about a tensor library."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ortkit.errors import OrtkitError
from ortkit.runtime.binding.dtypes import ElementType
from ortkit.runtime.binding.views import Shape, View
from ortkit.vendors.nvidia.cuda.streams import ComputeStream

AddressGetter = Callable[[Any], int]
"""Gives the address of a tensor that is in all else like a known one, and 0 for any other object."""

Field = tuple[Callable[[Any], object], object]
"""A native function, and what to apply it to, that reads something of a tensor which can change in place."""

Allocator = Callable[[], tuple[Any, int]]
"""Gives a new tensor and its address."""

NOT_CONTIGUOUS = "not contiguous"


class Stream(NamedTuple):
    """A CUDA stream of the caller's."""

    handle: int
    owner: object = None
    """Keeps the stream from being destroyed."""


class Adapter(abc.ABC):
    copies_results = False
    """Whether `wrap` reads device memory at once, in no order with the session's stream."""

    @abc.abstractmethod
    def handles(self, kind: type) -> bool: ...

    @abc.abstractmethod
    def view(self, tensor: Any) -> View:
        """The tensor as it is. Nothing is copied."""

    def view_for(self, tensor: Any, stream: ComputeStream | None) -> View:
        """Returns the view, and tells the library which stream will use the tensor if it can be told."""
        return self.view(tensor)

    def is_pinned(self, tensor: Any) -> bool:
        """Whether the library says that this host tensor is in pinned memory."""
        return False

    def contiguous_copy(self, tensor: Any) -> View:
        """A copy of a tensor whose view has a flaw."""
        raise OrtkitError(f"it is {self.view(tensor).layout_problem}, and its library has no known way to copy it")

    def host_copy(self, tensor: Any) -> View:
        """A copy on the host, from a device that only the library can read."""
        raise OrtkitError(f"it is on {self.view(tensor).device}, which ONNX Runtime can't read")

    def address_getter(self, tensor: Any, for_writing: bool) -> AddressGetter | None:
        """For a tensor whose view has no flaw. None if there is no quicker way than a new view."""
        return None

    def mutable_fields(self, tensor: Any) -> list[Field] | None:
        """While these all read the same, so does the locator. None if the library has no such set."""
        return None

    def as_array(self, tensor: Any) -> Any:
        """A NumPy array on the same memory, if that is quicker to get than a view. Then `from_array` undoes it."""
        return None

    def from_array(self, array: Any) -> Any:
        return array

    def supports(self, element: ElementType, like: Any) -> bool:
        return False

    def wrap(self, view: View, like: Any) -> Any:
        """A tensor on the device of `like`, for an element that the library holds. It shares the memory if it can."""
        raise OrtkitError(f"{type(like).__name__} can't hold {view}")


class StreamAdapter(Adapter):
    """A library that queues its work on a current CUDA stream, and reuses memory in that stream's order."""

    @abc.abstractmethod
    def is_in_use(self) -> bool:
        """Whether the library may have queued work in this process."""

    @abc.abstractmethod
    def current_stream(self, number: int) -> Stream:
        """Returns the calling thread's stream on that GPU."""

    @abc.abstractmethod
    def allocator(self, shape: Shape, element: ElementType, like: Any) -> Allocator:
        """Returns a maker of tensors from the library's own pool, on the device of `like`, which it does not hold."""

    @abc.abstractmethod
    def describe(self, tensor: Any) -> tuple[Hashable, int] | None:
        """Returns a CUDA tensor's layout and address, or None if it is elsewhere, is empty or has a flaw."""

    def empty(self, shape: Shape, element: ElementType, like: Any) -> Any:
        return self.allocator(shape, element, like)()[0]


def is_from(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and issubclass(kind, base)
