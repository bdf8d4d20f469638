"""One adapter for each tensor library. None of the libraries is imported here: a tensor proves that its own is."""

from __future__ import annotations

import functools

from ortkit.runtime.binding.adapters.base import Adapter, StreamAdapter
from ortkit.runtime.binding.adapters.cupy import CuPyAdapter
from ortkit.runtime.binding.adapters.dlpack import DLPackAdapter
from ortkit.runtime.binding.adapters.jax import JaxAdapter
from ortkit.runtime.binding.adapters.numpy import NumPyAdapter
from ortkit.runtime.binding.adapters.ortvalue import OrtValueAdapter
from ortkit.runtime.binding.adapters.raw import RawAdapter
from ortkit.runtime.binding.adapters.torch import TorchAdapter

NUMPY = NumPyAdapter()
ORTVALUE = OrtValueAdapter()
_ADAPTERS = (NUMPY, ORTVALUE, TorchAdapter(), CuPyAdapter(), JaxAdapter(), RawAdapter(), DLPackAdapter())
"""The first that handles a type gets it. DLPack is last, as most of the others speak it too."""
WITH_STREAMS = tuple(adapter for adapter in _ADAPTERS if isinstance(adapter, StreamAdapter))
_LIBRARIES = [adapter.library for adapter in _ADAPTERS if adapter.library]
ACCEPTED_TENSORS = f"a {', '.join(_LIBRARIES[:-1])} or {_LIBRARIES[-1]} tensor or an OrtValue"


@functools.lru_cache(maxsize=64)
def adapter_for(kind: type) -> Adapter | None:
    return next((adapter for adapter in _ADAPTERS if adapter.handles(kind)), None)
