"""Each library, type and kind of shape goes in, and comes back as it went."""

import gc

import ml_dtypes
import numpy
import onnx
import onnxruntime
import pytest
import torch

import ortkit
from ortkit.runtime.binding import memory
from support.tensors import (
    CALLS,
    DEVICE,
    DOUBLE,
    LIBRARIES,
    RESHAPE,
    SQUARE,
    TWO_WAY,
    Foreign,
    address,
    assert_equal,
    each_library,
    each_library_that_is_filled,
    model,
    numbers,
    on_device,
    read,
    refill,
    refusal,
    session_of,
    warmed,
)

NUMPY_TYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
]
OTHER_TYPES = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
ONNX_NAMES = {"float32": "float", "float64": "double"}
NONZERO = "g (float[n] x) => (int64[1, found] y) { y = NonZero(x) }"


def doubling_through(name):
    """Takes and gives the type, and also gives what it took as floats, so that no misreading can cancel out."""
    kind = ONNX_NAMES.get(name, name.replace("_", ""))
    code = getattr(onnx.TensorProto, kind.upper())
    return f"""g ({kind}[n] x) => ({kind}[n] y, float[n] seen) {{
        seen = Cast<to = 1>(x)  twice = Add(seen, seen)  y = Cast<to = {code}>(twice)
    }}"""


@pytest.fixture
def copies(monkeypatch):
    """The sizes of all that ortkit copies itself."""
    sizes, copy = [], memory.copy

    def noting_copy(copies):
        copies = list(copies)
        sizes.extend(source.size for source, _ in copies)
        copy(copies)

    monkeypatch.setattr(memory, "copy", noting_copy)
    return sizes


@each_library
def test_results_are_of_the_input_s_library_and_on_its_device(make_call, make):
    call = make_call(DOUBLE)
    for start in range(CALLS):
        x = make(numbers(2, 4, start=start))
        y = call({"x": x})["y"]
        assert type(y) is type(x)
        assert getattr(y, "device", None) == getattr(x, "device", None)
        assert not isinstance(x, onnxruntime.OrtValue) or y.device_name() == x.device_name()
        assert_equal(y, 2 * numbers(2, 4, start=start))


@each_library
def test_the_model_s_first_input_decides_among_libraries(make_call, make):
    call, a = make_call(TWO_WAY), make(numbers(1, 4))
    for b in [other(numbers(1, 4, start=1)) for other in LIBRARIES.values()] * 2:
        gap = call({"b": b, "a": a})["gap"]
        assert type(gap) is type(a)
        assert_equal(gap, -numpy.ones((1, 4), "float32"))


def test_a_change_of_library_is_followed():
    step = session_of(DOUBLE).bind()
    for make in LIBRARIES.values():
        x = make(numbers(1, 4))
        assert [type(step({"x": x})["y"]) for _ in range(CALLS)] == [type(x)] * CALLS


@pytest.mark.parametrize("name", NUMPY_TYPES)
@pytest.mark.parametrize("make", [numpy.array, LIBRARIES["torch"], lambda array: Foreign(torch.tensor(array))])
def test_numpy_s_types(make_call, make, name):
    call, x = make_call(doubling_through(name)), numpy.array([0, 1, 3]).astype(name)
    for _ in range(CALLS):
        outputs = call({"x": make(x)})
        assert_equal(outputs["seen"], x.astype("float32"))
        assert_equal(outputs["y"], (2 * x).astype(name))


@pytest.mark.releases(first=(1, 20))
@pytest.mark.parametrize("name", OTHER_TYPES)
def test_types_that_numpy_lacks(make_call, name):
    call, values = make_call(doubling_through(name)), numpy.array([0.5, -1, 3], "float32")
    for _ in range(CALLS):
        outputs = call({"x": LIBRARIES["torch"](values).to(getattr(torch, name))})
        assert outputs["y"].dtype == getattr(torch, name)
        assert_equal(outputs["seen"], values)
        assert_equal(outputs["y"].float(), 2 * values)
    for _ in range(CALLS):
        outputs = call({"x": values.astype(getattr(ml_dtypes, name))})
        assert outputs["y"].dtype == getattr(ml_dtypes, name)
        assert_equal(outputs["y"].astype("float32"), 2 * values)


@pytest.mark.releases(first=(1, 23))
@pytest.mark.on("cpu", "webgpu")
@pytest.mark.parametrize(("name", "values"), [("int4", [-4, 3, -1, 0, 2]), ("uint4", [7, 1, 0, 5, 6])])
def test_four_bit_types_are_packed_and_unpacked(make_call, name, values):
    call, x = make_call(doubling_through(name)), numpy.array(values).astype(getattr(ml_dtypes, name))
    for _ in range(CALLS):
        outputs = call({"x": x})
        assert outputs["seen"].tolist() == values
        assert (outputs["y"].dtype, outputs["y"].astype(int).tolist()) == (x.dtype, [2 * value for value in values])
    assert "not packed" in refusal(session_of(doubling_through(name)).bind, outputs={"y": x})


def test_what_a_library_cannot_hold_is_an_ortvalue_that_goes_back_in(make_call):
    narrow = make_call("g (float[n] x) => (bfloat16[n] y) { y = Cast<to = 16>(x) }")
    widen = make_call(doubling_through("bfloat16"))
    for start in range(CALLS):
        y = narrow({"x": numbers(3, start=start)})["y"]
        assert y.data_type() == "tensor(bfloat16)"
        assert_equal(widen({"x": y})["seen"], numbers(3, start=start))
    assert narrow({"x": torch.ones(2)})["y"].equal(torch.ones(2, dtype=torch.bfloat16))


@pytest.mark.releases(before=(1, 20))
def test_an_old_release_says_that_it_cannot_take_bfloat16(make_call):
    message = refusal(make_call(doubling_through("bfloat16")), {"x": torch.ones(2, dtype=torch.bfloat16)})
    assert message.startswith("input 'x': expected ONNX Runtime 1.20 or later, to bind bfloat16")


@each_library
@pytest.mark.parametrize(("declared", "shape"), [("float", ()), ("float[n, 4]", (0, 4)), ("float[n, m]", (3, 0))])
def test_scalars_and_empty_tensors(make_call, make, declared, shape):
    text, x = f"g ({declared} x) => ({declared} y) {{ y = Neg(x) }}", numbers(*shape, start=3)
    call, buffer = make_call(text), make(x)
    step = session_of(text).bind(outputs={"y": buffer})
    for _ in range(CALLS):
        assert_equal(call({"x": make(x)})["y"], -x)
        assert step({"x": make(x)})["y"] is buffer
        assert_equal(buffer, -x)


def test_a_numpy_scalar(make_call):
    call = make_call("g (float x) => (float y) { y = Neg(x) }")
    assert [call({"x": numpy.float32(value)})["y"].item() for value in range(CALLS)] == [0, -1, -2, -3, -4]


@each_library
def test_shapes_that_come_and_go(make_call, make):
    call = make_call(DOUBLE)
    for rows in (1, 1, 1, 1, 3, 1, 2, 5, 0, 2, 2, 2, 2, 1):
        assert_equal(call({"x": make(numbers(rows, 4, start=rows))})["y"], 2 * numbers(rows, 4, start=rows))


@each_library
def test_a_shape_that_depends_on_the_data(make_call, make, capfd):
    call = make_call(NONZERO)
    capfd.readouterr()
    for found in (2, 2, 2, 2, 3, 0, 3, 3, 3, 1):
        x = (numpy.arange(4) < found).astype("float32")
        assert_equal(call({"x": make(x)})["y"], numpy.arange(found)[None])
    assert capfd.readouterr().err == ""


@each_library
def test_a_shape_that_depends_on_the_data_and_keeps_its_size(make_call, make):
    call = make_call(RESHAPE)
    for shape in [(2, 3)] * CALLS + [(3, 2), (6, 1)]:
        assert_equal(call({"x": make(numbers(6)), "to": numpy.array(shape)})["y"], -numbers(*shape))


@each_library_that_is_filled
def test_a_buffer_is_filled_in_place(make, copies):
    x, y = make(numbers(2, 4)), make(numbers(2, 4))
    step = session_of(DOUBLE).bind(outputs={"y": y})
    for start in range(CALLS):
        assert step({"x": refill(x, numbers(2, 4, start=start))})["y"] is y
        assert_equal(y, 2 * numbers(2, 4, start=start))
    assert copies == []


@each_library
@pytest.mark.parametrize("make_buffer", LIBRARIES.values(), ids=list(LIBRARIES))
def test_buffers_for_some_outputs_on_either_side(make, make_buffer):
    gap = make_buffer(numbers(1, 4))
    step = session_of(TWO_WAY).bind(outputs={"gap": gap})
    for start in range(CALLS):
        outputs = step({"a": make(numbers(1, 4, start=start)), "b": make(numbers(1, 4))})
        assert list(outputs) == ["sum", "gap"]
        assert_equal(outputs["sum"], 2 * numbers(1, 4) + start)
        assert_equal(gap, numpy.full((1, 4), start, "float32"))


@each_library_that_is_filled
def test_a_binding_reuses_its_outputs_and_a_session_does_not(make):
    session, feed = session_of(DOUBLE), {"x": make(numbers(2, 4))}
    step = session.bind()
    reused, fresh = ([call(feed)["y"] for _ in range(CALLS)] for call in (step, session))
    assert (len(set(map(address, reused))), len(set(map(address, fresh)))) == (1, CALLS)


@each_library
def test_repeats_take_the_hot_path(make, monkeypatch):
    step = warmed(session_of(DOUBLE).bind(), {"x": make(numbers(2, 4))})
    monkeypatch.setattr(step._calls, "call", None)
    for start in range(CALLS):
        assert_equal(step({"x": make(numbers(2, 4, start=start))})["y"], 2 * numbers(2, 4, start=start))


def test_sessions_chain_on_the_device(make_call, copies):
    first, second = make_call(DOUBLE), make_call(SQUARE)
    for start in range(CALLS):
        x = on_device(numbers(4, 4, start=start))
        between = first({"x": x})["y"]
        assert between.device_name() == x.device_name()
        assert_equal(second({"x": between})["y"], 4 * read(x) @ read(x))
    assert copies == []


@pytest.mark.on("webgpu", "cuda")
def test_a_device_tensor_visits_a_cpu_session():
    x = on_device(numbers(1, 4))
    y = session_of(DOUBLE, "cpu")({"x": x})["y"]
    assert y.device_name() == x.device_name() != "cpu"
    assert_equal(y, 2 * numbers(1, 4))


@each_library
def test_results_outlive_the_binding_and_the_session(make):
    session, feed = ortkit.Session(model(DOUBLE), device=DEVICE), {"x": make(numbers(64, 4))}
    with session.bind() as step:
        results = [session(feed)["y"], warmed(step, feed)(feed)["y"]]
    del session, step
    gc.collect()
    warmed(session_of(DOUBLE), {"x": make(numbers(64, 4, start=9))})
    for y in results:
        assert_equal(y, 2 * numbers(64, 4))


def test_any_dlpack_tensor(make_call):
    call, y = make_call(DOUBLE), numpy.zeros((2, 4), "float32")
    step = session_of(DOUBLE).bind(outputs={"y": Foreign(torch.from_numpy(y))})
    for x in (numbers(2, 4), numbers(4, 2).T, numbers(4, 4)[2:], numbers(2, 4)[::-1], numbers(2, 8)[:, ::2]):
        result = call({"x": Foreign(x)})["y"]
        assert isinstance(result, onnxruntime.OrtValue)
        assert_equal(result, 2 * x)
        step({"x": Foreign(x)})
        assert_equal(y, 2 * x)


@pytest.mark.library("array_api_strict")
def test_a_library_that_follows_the_array_standard_gets_its_own_tensors(make_call):
    import array_api_strict

    call, x = make_call(DOUBLE), array_api_strict.asarray(numbers(1, 4))
    y = warmed(call, {"x": x})({"x": x})["y"]
    assert type(y) is type(x)
    assert_equal(numpy.from_dlpack(y), 2 * numbers(1, 4))


@pytest.mark.library("jax")
class TestJax:
    @pytest.fixture
    def jax(self):
        import jax

        return jax

    def test_results_are_never_overwritten(self, jax, make_call):
        call = make_call(DOUBLE)
        results = [call({"x": jax.numpy.asarray(numbers(16, 4)) + start})["y"] for start in range(CALLS)]
        for start, y in enumerate(results):
            assert isinstance(y, jax.Array)
            assert_equal(y, 2 * numbers(16, 4, start=start))

    @pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "int4", "int32"])
    def test_types(self, jax, make_call, name):
        y = make_call(doubling_through(name))({"x": jax.numpy.array([1, -2, 3], name)})["y"]
        assert (y.dtype.name, y.astype("float32").tolist()) == (name, [2, -4, 6])

    def test_an_int64_is_not_narrowed(self, jax, make_call):
        y = make_call(NONZERO)({"x": jax.numpy.array([0.0, 1.0])})["y"]
        assert isinstance(y, onnxruntime.OrtValue)
        assert_equal(y, [[1]])

    def test_what_cannot_be_used(self, jax, make_call):
        x = jax.numpy.ones((1, 4))
        assert "read-only" in refusal(session_of(DOUBLE).bind, outputs={"y": x})
        assert "unreadable" in refusal(jax.jit(lambda traced: make_call(DOUBLE)({"x": traced})), x)
        x.delete()
        assert "deleted" in refusal(make_call(DOUBLE), {"x": x})


def test_a_weight_may_be_overridden(make_call):
    call = make_call("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Mul(x, w) }")
    for feed, expected in [({}, [0, 2]), ({"w": numbers(2, start=5)}, [0, 6]), ({}, [0, 2])]:
        assert [call({"x": numbers(2), **feed})["y"].tolist() for _ in range(CALLS)] == [expected] * CALLS


def test_a_model_without_inputs(make_call):
    call = make_call("g () => (float[2] y) <float[2] w = {1, 2}> { y = Neg(w) }")
    assert [call({})["y"].tolist() for _ in range(CALLS)] == [[-1, -2]] * CALLS


def test_a_session_that_is_made_anew():
    session, feed = ortkit.Session(model(DOUBLE), device=DEVICE), {"x": numbers(1, 4)}
    step = warmed(session.bind(), feed)
    session.set_providers(["CPUExecutionProvider"])
    gc.collect()
    assert session._single_call.engine.native is session._sess
    for call in (step, session):
        assert_equal(call(feed)["y"], 2 * numbers(1, 4))


class TestWhatCannotBeBound:
    STRINGS = (
        """g (string[n] words, float[n] x) => (string[n] same, float[n] y) { same = Identity(words) y = Neg(x) }"""
    )
    SEQUENCE = """g (seq(float[]) items, float[n] x) => (seq(float[]) more) { more = SequenceInsert(items, x) }"""

    @pytest.mark.parametrize("words", [["a", "é"], numpy.array(["a", "é"]), numpy.array([b"a", "é".encode()])])
    def test_strings(self, words):
        outputs = session_of(self.STRINGS)({"words": words, "x": torch.ones(2)})
        assert outputs["same"].tolist() == ["a", "é"]
        assert outputs["y"].equal(-torch.ones(2))

    @each_library
    def test_sequences(self, make):
        more = session_of(self.SEQUENCE)({"items": [make(numbers(1)), make(numbers(2))], "x": make(numbers(3))})["more"]
        assert [type(item) for item in more] == [type(make(numbers(1)))] * 3
        assert [read(item).tolist() for item in more] == [[0], [0, 1], [0, 1, 2]]

    def test_maps(self):
        header = '<ir_version: 8, opset_import: ["ai.onnx.ml": 1]>'
        text = (
            "g (float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8]>(x) }"
        )
        session = ortkit.Session(onnx.parser.parse_model(header + text).SerializeToString(), device="cpu")
        assert session({"x": torch.ones(1, 2)}) == {"y": [{7: 1, 8: 1}]}

    def test_optionals(self):
        session = session_of("g (optional(float[n]) x) => (bool y) { y = OptionalHasElement(x) }", "cpu")
        assert [bool(session(feed)["y"]) for feed in ({}, {"x": None}, {"x": torch.ones(2)})] == [False, False, True]

    def test_errors(self):
        strings, sequence = session_of(self.STRINGS), session_of(self.SEQUENCE)
        assert "'words': expected strings" in refusal(strings, {"words": [1.5], "x": numbers(1)})
        assert "'words': expected tensor(string) of shape (n,)" in refusal(strings, {"words": [["a"]], "x": numbers(1)})
        assert "'x': expected float32" in refusal(strings, {"words": ["a"], "x": numpy.ones(1)})
        assert "'items': expected a list" in refusal(sequence, {"items": numbers(1), "x": numbers(1)})
        assert "'items': expected float32" in refusal(sequence, {"items": [numpy.ones(1)], "x": numbers(1)})
        assert refusal(strings.bind).endswith("got tensor(string), which can't be bound: use session(feed)")
