"""CUDA streams for tests/binding. The same test shows a missing wait on a GPU and on the simulator.

On a GPU a stream is kept busy. On the simulator work runs only once it is waited for, so a test waits first for the
stream that would be wrong to get ahead.
"""

import numpy
import pytest
import torch

import ortkit
from support.tensors import model

CYCLES = 20_000_000  # about a hundredth of a second
CHAIN = "g (float[n] x) => (float[n] y) { a = Add(x, x) b = Neg(a) y = Sub(x, b) }"
"""Three times `x`, with tensors in between."""

each_kind_of_call = pytest.mark.parametrize("kind", ["session(feed)", "bind", "graph"])


def new_session(text=CHAIN, sync="stream", device="cuda", **provider_options):
    return ortkit.Session(model(text), device=device, sync=sync, provider_options=provider_options)


def call_of(session, kind, **arguments):
    return session if kind == "session(feed)" else session.bind(graph=kind == "graph", **arguments)


def compute_stream(session):
    return torch.cuda.ExternalStream(
        int(session.get_provider_options()["CUDAExecutionProvider"]["user_compute_stream"])
    )


def stall():
    """Keeps the current stream busy."""
    torch.cuda._sleep(CYCLES)


def full(value, size=4, device="cuda"):
    return torch.full((size,), float(value), device=device)


def late(value, size=4, device="cuda"):
    """Returns a tensor that gets its value only when the current stream has caught up."""
    tensor = torch.empty(size, device=device)
    stall()
    return tensor.fill_(value)


def value_of(tensor):
    """Returns the one number that all of a tensor's elements have, read in the order of the current stream."""
    if isinstance(tensor, torch.Tensor):
        tensor = tensor.cpu()
    array = tensor if isinstance(tensor, numpy.ndarray) else tensor.get() if hasattr(tensor, "get") else tensor.numpy()
    (value,) = set(array.ravel().tolist())
    return value
