"""Random programs of calls on CUDA give what NumPy does, across streams, threads, GPUs, graphs and kinds of memory."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.streams import compute_stream, new_session
from support.tensors import GPUS, Foreign, read

pytestmark = [pytest.mark.on("cuda"), pytest.mark.by_release]
MODEL = """g (float[n] a, float[n] b, float[m] past) => (float[n] gap, float[k] seen, float[k] present) {
    twice = Add(a, a)  gap = Sub(twice, b)  present = Concat<axis = 0>(past, gap)  seen = Neg(present)
}"""
GPU_NUMBERS = range(max(min(GPUS, 2), 1))


def queued(array, gpu):
    """Returns a tensor that the current stream has yet to fill."""
    return torch.from_numpy(-array).pin_memory().to(f"cuda:{gpu}", non_blocking=True).neg()


FORMS = {
    "torch": queued,
    "strided": lambda array, gpu: queued(array.repeat(2), gpu)[::2],
    "dlpack": lambda array, gpu: Foreign(queued(array, torch.cuda.current_device())),
    "ortvalue": lambda array, gpu: onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", gpu),
    "numpy": lambda array, gpu: array,
    "pinned": lambda array, gpu: torch.zeros(len(array)).pin_memory().copy_(queued(array, gpu), non_blocking=True),
}
stretches = st.fixed_dictionaries(
    {
        "call": st.sampled_from(["fresh", "bind", "buffer", "graph", "feedback", "graph feedback"]),
        "forms": st.tuples(*[st.sampled_from(["torch", *FORMS])] * 2),
        "is_elsewhere": st.sampled_from([False, False, False, True]),
        "size": st.sampled_from([1, 3, 3, 200]),
        "thread": st.integers(0, 1),
        "stream": st.integers(0, 2),
        "repeats": st.integers(1, 5),
        "then": st.sampled_from(["nothing", "the model runs ahead", "the stream runs ahead", "run"]),
    }
)


@functools.cache
def streams_of(gpu):
    return [torch.cuda.default_stream(gpu), torch.cuda.Stream(gpu), torch.cuda.Stream(gpu)]


class Program:
    def __init__(self, sync, gpu):
        self.session, self.gpu, self.random = new_session(MODEL, sync, f"cuda:{gpu}"), gpu, numpy.random.default_rng(0)
        self.calls, self.states, self.checks = {}, {}, []

    def call_for(self, name, size):
        key = name, size if name == "buffer" else 0
        if key not in self.calls:
            outputs = {"gap": torch.empty(size, device=f"cuda:{self.gpu}")} if name == "buffer" else None
            feedback = {"present": "past"} if "feedback" in name else None
            bound = name != "fresh" and self.session.bind(
                outputs, feedback=feedback, graph="graph" in name, max_graphs=2
            )
            self.calls[key] = bound or self.session
        return self.calls[key]

    def perform(self, call, forms, is_elsewhere, size, stream, repeats, then):
        gpu = GPU_NUMBERS[-1] - self.gpu if is_elsewhere and "pinned" not in forms else self.gpu
        with contextlib.ExitStack() as stack:
            for number in dict.fromkeys([self.gpu, gpu]):
                stack.enter_context(torch.cuda.device(number))
                stack.enter_context(torch.cuda.stream(streams_of(number)[stream]))
            for _ in range(repeats):
                self.step(call, [functools.partial(FORMS[form], gpu=gpu) for form in forms], size)
                assert torch.cuda.current_device() == gpu
            if then == "the model runs ahead" and self.session.sync == "stream":
                compute_stream(self.session).synchronize()
            elif then == "the stream runs ahead":
                torch.cuda.current_stream().synchronize()
            elif then == "run":
                self.session.run(None, dict.fromkeys(["a", "b", "past"], numpy.zeros(size, "float32")))

    def step(self, name, makers, size):
        a, b, past = self.random.integers(-9, 9, (3, size)).astype("float32")
        feed = {"a": makers[0](a), "b": makers[1](b)}
        if name in self.states:
            past = self.states[name]
        else:
            feed["past"] = makers[1](past)
        results = self.call_for(name, size)(feed)
        present = numpy.concatenate([past, 2 * a - b])
        if "feedback" in name:
            self.states[name] = present
        for result, expected in (results["gap"], 2 * a - b), (results["seen"], -present):
            self.checks.append((result.clone() if isinstance(result, torch.Tensor) else read(result), expected))


@pytest.mark.usefixtures("first_gpu_afterwards")
@settings(max_examples=100)
@given(
    sync=st.sampled_from(["stream", "device"]),
    gpu=st.sampled_from(GPU_NUMBERS),
    todo=st.lists(stretches, min_size=1, max_size=8),
)
def test_any_program(sync, gpu, todo):
    program = Program(sync, gpu)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for stretch in map(dict, todo):
            (first, second)[stretch.pop("thread")].submit(program.perform, **stretch).result()
    for number in GPU_NUMBERS:
        torch.cuda.synchronize(number)
    for result, expected in program.checks:
        numpy.testing.assert_array_equal(read(result), expected, strict=True)
