"""The one way in for a raw address. Nothing can check that the memory is there, so a mistake here can crash."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

__all__ = ["tensor_at"]


def tensor_at(address: int, shape: Sequence[int], dtype: Any, device: str = "cpu", owner: object = None) -> object:
    """Returns a tensor over existing memory, for use as an input or as an output buffer. Nothing is copied.

    You vouch that the memory is contiguous, as large as `shape` and `dtype` say, on `device` (`cpu`, `cuda` or
    `cuda:1`), and valid for as long as `owner` lives. The tensor keeps `owner` alive. `dtype` is a NumPy dtype, or
    the name of a type that NumPy lacks, such as `bfloat16`. Raises `BindingError` for a null or misaligned address.
    """
    from ortkit.runtime.binding.raw import RawTensor  # it imports NumPy

    return RawTensor(address, shape, dtype, device, owner)
