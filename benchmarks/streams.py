"""Measures what a call on CUDA costs the host: its time in stream order and, on the simulator, its waits and copies.

It needs onnxruntime-gpu, onnx and PyTorch for CUDA. The model has two small inputs, two kernels and two outputs.
The clock stops when the calls are queued, and the device catches up between turns. A ratio is the median over the
rounds, to raw `IOBinding` on a stream of its own that two events join to PyTorch's. Every result is checked first.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy
import onnx.parser
import onnxruntime
import torch
from onnxruntime.transformers import io_binding_helper

import ortkit
from ortkit import compat
from support import simulated_gpu

MODEL = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    model (float[4, 4] a, float[4, 4] b) => (float[4, 4] y, float[4, 4] z) { y = MatMul(a, b) z = Relu(a) }
""").SerializeToString()
SHAPE = (4, 4)
ARRAYS = {"a": numpy.arange(16, dtype="float32").reshape(SHAPE), "b": numpy.eye(4, k=1, dtype="float32")}
"""`z` equals `a`, so `y` stays the same when `z` is fed back."""
WARM_CALLS = 10
CALLS = 50
"""In one turn: too few to fill a GPU's queue, which would make the host wait."""
TARGET = 1.3
COLUMNS = {
    "Waits for the device": ("device_waits",),
    "Waits for a stream or event": ("stream_waits", "event_waits"),
    "Blocking copies": ("blocking_copies",),
    "Copies to or from the host": ("uploads", "downloads"),
    "Copies on the device": ("device_copies",),
    "Allocations": ("allocations",),
}

Call = Callable[[], Any]
"""Runs the model, and returns the output `y`."""


def new_feed() -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, device="cuda") for name, array in ARRAYS.items()}


def new_outputs() -> dict[str, torch.Tensor]:
    return {name: torch.empty(SHAPE, device="cuda") for name in ("y", "z")}


def in_turn(count: int) -> Callable[[], dict[str, torch.Tensor]]:
    return itertools.cycle([new_feed() for _ in range(count)]).__next__


def plain_session(stream: torch.cuda.Stream | None = None, graph: bool = False) -> onnxruntime.InferenceSession:
    own_stream = {"user_compute_stream": str(stream.cuda_stream)} if stream else {}
    provider = ("CUDAExecutionProvider", {"enable_cuda_graph": int(graph), **own_stream})
    return onnxruntime.InferenceSession(MODEL, providers=[provider], enable_fallback=False)


def bind_all(bind: Callable, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    for name, tensor in tensors.items():
        bind(name, "cuda", 0, numpy.float32, SHAPE, tensor.data_ptr())
    return tensors


def raw(graph: bool = False) -> Call:
    session = plain_session(graph=graph)
    io = session.io_binding()
    tensors = {**bind_all(io.bind_input, new_feed()), **bind_all(io.bind_output, new_outputs())}

    def call() -> torch.Tensor:
        session.run_with_iobinding(io)
        return tensors["y"]

    return call


def raw_in_stream_order(rebinds_inputs: bool = False, makes_outputs: bool = False) -> Call:
    own, before, after = torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()
    session, options, next_feed = plain_session(own), onnxruntime.RunOptions(), in_turn(16)
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    options.add_run_config_entry("gpu_graph_id", "-1")  # 1.32 looks for it, and its absence triples the time
    io = session.io_binding()
    bind_all(io.bind_input, next_feed())
    kept = bind_all(io.bind_output, new_outputs())

    def call() -> torch.Tensor:
        if rebinds_inputs:
            bind_all(io.bind_input, next_feed())
        outputs = bind_all(io.bind_output, new_outputs()) if makes_outputs else kept
        current = torch.cuda.current_stream()
        before.record(current)
        own.wait_event(before)
        session.run_with_iobinding(io, options)
        after.record(own)
        current.wait_event(after)
        return outputs["y"]

    return call


def managed(module: Any, graph: bool, has_stream: bool) -> Call:
    """Return a call through the module's `GpuBindingManager`. A stream, if there is one, is PyTorch's current too."""
    stream, feed = torch.cuda.Stream() if has_stream else None, new_feed()
    manager = module.GpuBindingManager(
        plain_session(stream, graph), torch.device("cuda", 0), stream.cuda_stream if stream else 0
    )
    binding = manager.get_binding(dict.fromkeys("abyz", SHAPE), use_cuda_graph=graph)

    def call() -> torch.Tensor:
        with torch.cuda.stream(stream):
            return binding.infer(feed)["y"]

    return call


def ours(function: Callable, feeds: int = 1) -> Call:
    next_feed = in_turn(feeds)
    return lambda: function(next_feed())["y"]


def fed_back(session: ortkit.Session) -> Call:
    step, rest = session.bind(feedback={"z": "a"}), {"b": new_feed()["b"]}
    step(new_feed())
    return lambda: step(rest)["y"]


def warmed(name: str, call: Call) -> Call:
    """Return the call once it has repeated, and has given the right result."""
    torch.cuda.synchronize()
    for _ in range(WARM_CALLS):
        y = call()
    torch.cuda.synchronize()
    numpy.testing.assert_array_equal(torch.as_tensor(y).cpu().numpy(), ARRAYS["a"] @ ARRAYS["b"], err_msg=name)
    return call


def contenders() -> Iterator[tuple[str, Call]]:
    plain = plain_session()
    yield "`run`, with NumPy", lambda: plain.run(None, ARRAYS)[0]
    yield "`IOBinding`", raw()
    yield "`IOBinding`, graph", raw(graph=True)
    yield "`IOBinding`, two events", raw_in_stream_order()
    for owner, module in (("Upstream's", io_binding_helper), ("`compat`'s", compat)):
        for has_stream, graph in itertools.product((False, True), repeat=2):
            name = f"{owner} `GpuBindingManager`{', `stream`' * has_stream}{', graph' * graph}"
            yield name, managed(module, graph, has_stream)
    for sync in ("device", "stream"):
        session = ortkit.Session(MODEL, device="cuda", sync=sync)
        yield f'`session(feed)`, `sync="{sync}"`', ours(session)
        yield f'`bind()`, `sync="{sync}"`', ours(session.bind())
        yield f'`bind(feedback=)`, `sync="{sync}"`', fed_back(session)
        yield f'`bind(graph=True)`, `sync="{sync}"`', ours(session.bind(graph=True))


def cost_of(call: Call) -> dict[str, float]:
    with simulated_gpu.counted() as cost:
        for _ in range(CALLS):
            call()
    return {name: count / CALLS for name, count in dataclasses.asdict(cost).items()}


def host_seconds(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def host_times(session: ortkit.Session, rounds: int) -> Iterator[dict[str, Any]]:
    works = {
        "The same tensors": (raw_in_stream_order(), {"bind": session.bind(), "session(feed)": session}, 1),
        "New inputs": (raw_in_stream_order(True), {"bind": session.bind(), "session(feed)": session}, 16),
        "New inputs and outputs": (raw_in_stream_order(True, True), {"session(feed)": session}, 16),
    }
    for work, (peer, functions, feeds) in works.items():
        calls = {"IOBinding": peer, **{name: ours(function, feeds) for name, function in functions.items()}}
        calls = {name: warmed(f"{work}: {name}", call) for name, call in calls.items()}
        turns = [{name: host_seconds(call) for name, call in calls.items()} for _ in range(rounds)]
        ratios = {name: statistics.median(turn[name] / turn["IOBinding"] for turn in turns) for name in functions}
        microseconds = 1e6 * statistics.median(turn["IOBinding"] for turn in turns)
        yield {"work": work, "raw_microseconds": microseconds, "ratios": ratios}


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_figures(costs: dict[str, dict[str, float]], times: list[dict[str, Any]]) -> None:
    print(f"ONNX Runtime {onnxruntime.__version__} on {torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}")
    if costs:
        rows = [
            [name, *(f"{sum(cost[field] for field in fields):g}" for fields in COLUMNS.values())]
            for name, cost in costs.items()
        ]
        print_table("In each call, as the simulator counts them:", ["Call", *COLUMNS], rows)
    names = ("bind", "session(feed)")
    rows = [
        [row["work"], f"{row['raw_microseconds']:.1f} µs"]
        + [f"{row['ratios'][name]:.2f}" if name in row["ratios"] else "" for name in names]
        for row in times
    ]
    caveat = " The driver is simulated, so these are not a GPU's figures." if simulated_gpu.IS_ACTIVE else ""
    title = f'The host\'s time with `sync="stream"`. The target is a ratio of at most {TARGET}.{caveat}'
    print_table(title, ["Work", "`IOBinding`, two events", *(f"`{name}`" for name in names)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=201)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args()
    try:
        session = ortkit.Session(MODEL, device="cuda", sync="stream")
    except ortkit.DeviceError as error:
        parser.exit(1, f"{error}\n")
    times = list(host_times(session, max(arguments.rounds, 1)))
    costs = {name: cost_of(warmed(name, call)) for name, call in contenders()} if simulated_gpu.IS_ACTIVE else {}
    if arguments.json:
        print(json.dumps({"simulated": simulated_gpu.IS_ACTIVE, "costs": costs, "host_times": times}))
    else:
        print_figures(costs, times)


if __name__ == "__main__":
    main()
