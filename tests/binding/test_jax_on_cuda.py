"""The waits around JAX's arrays on CUDA. XLA can't run on the simulator, so PyTorch on a private stream stands in."""

import contextlib
import sys
from types import SimpleNamespace

import numpy
import pytest
import torch

from support.streams import full, late, new_session, value_of
from support.tensors import CALLS

pytestmark = pytest.mark.on("cuda")
DEVICE = SimpleNamespace(id=0, platform="gpu", client=SimpleNamespace(platform_version="cuda 13000"))


class Array:
    """Like JAX's, it is computed on a stream that no other library knows."""

    __module__ = "jaxlib.stand_in"
    dtype = numpy.dtype("float32")

    def __init__(self, stream, compute):
        with torch.cuda.stream(stream):
            self.tensor = compute()
            self._ready = stream.record_event()

    def block_until_ready(self):
        self._ready.synchronize()
        return self

    def devices(self):
        return [DEVICE]

    def view(self, dtype):
        return self

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


@pytest.fixture
def stream(monkeypatch):
    stream = torch.cuda.Stream()

    def array(export, copy):
        unowned = SimpleNamespace(__cuda_array_interface__=export.__cuda_array_interface__)
        source = torch.as_tensor(unowned, device="cuda")
        return Array(stream, lambda: late(0) + source)

    jax = SimpleNamespace(
        Array=Array,
        numpy=SimpleNamespace(array=array),
        dtypes=SimpleNamespace(canonicalize_dtype=numpy.dtype),
        default_device=contextlib.nullcontext,
    )
    monkeypatch.setitem(sys.modules, "jax", jax)
    return stream


def test_an_input_is_read_once_it_is_computed(stream):
    session = new_session()
    for value in range(1, 1 + CALLS):
        y = session({"x": Array(stream, lambda value=value: late(value))})["y"]
        assert value_of(y.block_until_ready().tensor) == 3 * value


def test_a_result_is_copied_before_its_memory_is_used_again(stream):
    session, inputs = new_session(), [Array(stream, lambda value=value: full(value)) for value in range(CALLS)]
    results = [session({"x": x})["y"] for x in inputs]
    assert [value_of(y.block_until_ready().tensor) for y in results] == list(range(0, 3 * CALLS, 3))
