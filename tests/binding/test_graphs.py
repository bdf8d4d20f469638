"""Captured graphs."""

import numpy
import onnxruntime
import pytest

import ortkit
from support.tensors import (
    ACCUMULATOR,
    CALLS,
    DEVICE,
    DOUBLE,
    RESHAPE,
    assert_equal,
    each_library,
    has_whole_device_support,
    model,
    numbers,
    on_device,
    refill,
    refusal,
    session_of,
    warmed,
)

LAYER = "g (float[n, 4] x) => (float[n, 4] y) { twice = Add(x, x) y = Mul(twice, x) }"


@pytest.mark.on("cpu")
def test_the_cpu_captures_nothing():
    message = refusal(session_of(LAYER).bind, graph=True)
    assert message.startswith("graph=True: expected a provider that captures graphs")
    assert message.endswith("got CPUExecutionProvider")
    assert session_of(LAYER).bind().graphs == 0
    assert refusal(session_of(LAYER).bind, max_graphs=0) == "max_graphs: expected a positive integer, got 0"


@pytest.mark.on("webgpu")
@pytest.mark.releases(before=(1, 32))
def test_a_release_that_cannot_capture_on_webgpu():
    assert f"in ONNX Runtime {onnxruntime.__version__}" in refusal(session_of(LAYER).bind, graph=True)


@pytest.mark.on("webgpu", "cuda")
@pytest.mark.by_release
@has_whole_device_support
class TestOnADevice:
    @each_library
    def test_a_graph_for_each_shape_up_to_the_limit(self, make):
        session = session_of(LAYER)
        with session.bind(graph=True, max_graphs=3) as replay:
            counts = []
            for start, rows in enumerate([1, 1, 1, 2, 1, 2, 0, 4, 5, 2, 4, 0, 1]):
                x = numbers(rows, 4, start=start)
                y = replay({"x": make(x)})["y"]
                assert type(y) is type(make(x))
                for result in (y, session({"x": make(x)})["y"], session.run(None, {"x": x})[0]):
                    assert_equal(result, 2 * x * x)
                counts.append(replay.graphs)
        assert (counts, replay.graphs) == ([1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3], 0)

    def test_it_is_really_a_replay(self):
        """A replay uses the recorded buffers whatever is bound since, which no ordinary run does."""
        replay = warmed(session_of(LAYER).bind(graph=True), {"x": numbers(1, 4)})
        (graph,) = replay._calls.graphs._graphs.values()
        decoy = on_device(numbers(1, 4, start=7))
        graph._arguments.set_input("x", decoy._get_c_value())
        assert_equal(replay({"x": numbers(1, 4, start=1)})["y"], 2 * numbers(1, 4, start=1) ** 2)

    @each_library
    def test_buffers_refills_and_results_that_are_fed_in_again(self, make):
        x, y = make(numbers(1, 4)), make(numbers(1, 4))
        into_buffer, owning = (session_of(LAYER).bind(graph=True, outputs=outputs) for outputs in ({"y": y}, None))
        for start in range(CALLS):
            expected = 2 * numbers(1, 4, start=start) ** 2
            assert into_buffer({"x": refill(x, numbers(1, 4, start=start))})["y"] is y
            assert_equal(y, expected)
            once = owning({"x": x})["y"]
            assert_equal(owning({"x": once})["y"], 2 * expected**2)
            assert_equal(once, expected)
        assert "a buffer for float32 of shape (2, 4)" in refusal(into_buffer, {"x": numbers(2, 4)})
        assert "a buffer for float32 of shape (2, 4)" in refusal(into_buffer, {"x": numbers(2, 4)})

    def test_results_outlive_the_graph(self):
        feed = {"x": on_device(numbers(2, 4))}
        with session_of(LAYER).bind(graph=True) as replay:
            y = warmed(replay, feed)(feed)["y"]
        warmed(session_of(LAYER).bind(graph=True), {"x": numbers(2, 4, start=5)})
        assert_equal(y, 2 * numbers(2, 4) ** 2)

    def test_with_feedback(self):
        step = session_of(ACCUMULATOR).bind(graph=True, feedback={"next": "total"})
        for _ in range(2):
            step({"total": numbers(4), "x": numbers(4)})
            for count in range(3, 3 + CALLS):
                assert_equal(step({"x": numbers(4)})["y"], -count * numbers(4))
        assert step.graphs == 1

    def test_bindings_of_a_session_that_captures_do_not_collide(self):
        switch = {"webgpu": "enableGraphCapture", "cuda": "enable_cuda_graph"}[DEVICE]
        session = ortkit.Session(model(LAYER), device=DEVICE, provider_options={switch: "1"})
        calls = [session.bind(graph=True), session.bind(graph=True), session.bind(), session]
        for start, call in enumerate(calls * CALLS):
            assert_equal(call({"x": numbers(1, 4, start=start)})["y"], 2 * numbers(1, 4, start=start) ** 2)

    def test_the_caller_s_options_are_left_as_they_were(self):
        options = onnxruntime.SessionOptions()
        warmed(ortkit.Session(model(LAYER), options, device=DEVICE).bind(graph=True), {"x": numbers(1, 4)})
        later = ortkit.Session(model(LAYER), options, device=DEVICE)
        for start in range(CALLS):
            assert_equal(later.run(None, {"x": numbers(1, 4, start=start)})[0], 2 * numbers(1, 4, start=start) ** 2)

    @pytest.mark.on("webgpu")
    @pytest.mark.parametrize(
        ("text", "reason"),
        [
            ("g (float[2, 2] x) => (float y) { r = Relu(x) y = Det(r) }", "a model that runs wholly on WebGpu"),
            ("g (int64[4] x) => (int64[4] y) { y = Mul(x, x) }", "output 'y': expected a tensor that only webgpu"),
            (RESHAPE, "input 'to': expected a tensor that only webgpu touches, for graph=True"),
            (
                """g (bool c, float[2] x) => (float[2] y) { y = If(c)
                <then_branch = a () => (float[2] p) { p = Neg(x) },
                else_branch = b () => (float[2] q) { q = Abs(x) }> }""",
                "control flow nodes",
            ),
        ],
    )
    def test_a_model_that_cannot_be_captured(self, text, reason):
        assert reason in refusal(session_of(text).bind, graph=True)

    @pytest.mark.on("webgpu")
    @pytest.mark.parametrize("fill", [numpy.zeros, numpy.ones])
    @pytest.mark.parametrize(
        ("dims", "body"),
        [
            ("1, 4, 1", "y = Identity(x)"),
            ("4, 1", "to = Constant<value_ints = [4, 1]>() minus = Neg(x) y = Reshape(minus, to)"),
            ("4, 1, 1, 1", "w = Cos(x) steps = Transpose<perm = [1, 0, 2]>(w) y = LSTM<hidden_size = 1>(steps, w, w)"),
        ],
    )
    def test_a_graph_that_would_replay_wrongly_is_refused(self, dims, body, fill):
        replay = session_of(f"g (float[1, 4, 1] x) => (float[{dims}] y) {{ {body} }}").bind(graph=True)
        assert "a replay gets wrong" in refusal(replay, {"x": fill((1, 4, 1), "float32")})
        assert replay.graphs == 0

    def test_a_model_whose_file_is_gone_or_changed(self, tmp_path):
        path = tmp_path / "model.onnx"
        path.write_bytes(model(LAYER))
        session = ortkit.Session(path, device=DEVICE)
        assert_equal(
            warmed(session.bind(graph=True), {"x": numbers(1, 4)})({"x": numbers(1, 4)})["y"][0, 3], numpy.float32(18)
        )
        path.write_bytes(model(DOUBLE))
        assert "has changed" in refusal(session.bind, graph=True)
        path.unlink()
        assert "model.onnx" in refusal(session.bind, graph=True)
