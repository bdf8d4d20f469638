"""`ortkit.compat` on CUDA honours `stream` and `synchronize=False`."""

import onnxruntime
import pytest
import torch

from ortkit import compat
from support.streams import CHAIN, full, late, value_of
from support.tensors import CALLS, model

pytestmark = [pytest.mark.on("cuda"), pytest.mark.by_release]
VALUES = range(1, 1 + CALLS)


def plain_session(graph, stream):
    options = compat.CudaSession.get_cuda_provider_options(0, graph, stream.cuda_stream if stream else 0)
    return onnxruntime.InferenceSession(model(CHAIN), providers=[("CUDAExecutionProvider", options)])


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("session_has_it", [False, True])
@pytest.mark.parametrize("is_current", [False, True])
def test_stream(graph, session_has_it, is_current):
    stream = torch.cuda.Stream()
    plain = plain_session(graph, stream if session_has_it else None)
    manager = compat.GpuBindingManager(plain, torch.device("cuda", 0), stream.cuda_stream)
    binding = manager.get_binding({"x": (4,), "y": (4,)}, use_cuda_graph=graph)
    for value in VALUES:
        with torch.cuda.stream(stream):
            x = late(value)
        with torch.cuda.stream(stream if is_current else None):
            assert value_of(binding.infer({"x": x})["y"]) == 3 * value


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("has_stream", [False, True])
def test_calls_that_synchronize_among_those_that_do_not(side, graph, has_stream):
    stream = torch.cuda.Stream() if has_stream else None
    session = compat.CudaSession(plain_session(graph, stream), torch.device("cuda", 0), graph)
    session.allocate_buffers({"x": (4,), "y": (4,)})
    for value, synchronize in enumerate([False] * CALLS + [True, False, True]):
        y = session.infer({"x": late(value)}, synchronize=synchronize)["y"]
        (stream or torch.cuda.default_stream()).synchronize()
        with torch.cuda.stream(torch.cuda.default_stream() if synchronize else None):
            assert value_of(y) == 3 * value


@pytest.mark.parametrize("has_stream", [False, True])
def test_run_options_that_skip_the_wait(has_stream):
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    session = compat.CudaSession(plain_session(False, torch.cuda.Stream() if has_stream else None), "cuda")
    for value, y in enumerate([full(0), torch.zeros(4).pin_memory()]):
        session.output_tensors["y"] = y
        for synchronize in True, False:
            session.infer({"x": late(value + synchronize)}, options, synchronize)
            assert value_of(y) == 3 * (value + synchronize)
