"""What raw binding gets wrong. Each case gives the right answer or a `BindingError`, on the hot path too."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnx
import onnxruntime
import pytest
import torch

import ortkit
from ortkit.runtime.locks import lock_of
from ortkit.unsafe import tensor_at
from support.tensors import (
    CALLS,
    DEVICE,
    DOUBLE,
    LIBRARIES,
    RESHAPE,
    SQUARE,
    TWO_WAY,
    Foreign,
    assert_equal,
    each_library,
    model,
    numbers,
    on_device,
    read,
    refill,
    refusal,
    session_of,
    warmed,
)

X = numbers(4, 4)


def misaligned(array):
    shifted = numpy.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    return refill(shifted, array)


def read_only(array):
    array.flags.writeable = False
    return array


def test_a_temporary_lives_as_long_as_it_is_needed(make_call):
    call = make_call(DOUBLE)
    for start in range(CALLS):
        y = call({"x": onnxruntime.OrtValue.ortvalue_from_numpy(numbers(999, 4, start=start))})["y"].numpy()
        litter = [numpy.full((999, 4), -1, "float32") for _ in range(8)]
        assert_equal(y, 2 * numbers(999, 4, start=start) + 0 * litter[0])


def test_a_binding_holds_its_buffers_until_it_is_closed():
    x, y = numbers(4, 4), numbers(4, 4)
    references, session = [weakref.ref(x), weakref.ref(y)], session_of(DOUBLE)
    with session.bind(outputs={"y": tensor_at(y.ctypes.data, y.shape, y.dtype, owner=y)}) as step:
        warmed(step, {"x": x})
        del x, y
        assert_equal(references[1](), 2 * X)
    assert [reference() for reference in references] == [None, None]
    assert refusal(step, {"x": X}) == "binding: expected an open one, got one that is closed"
    step.close()


@pytest.mark.parametrize(
    "x",
    [
        X.T,
        X[::-1],
        numbers(4, 8)[:, ::2],
        numpy.broadcast_to(X[0], (4, 4)),
        X.astype(X.dtype.newbyteorder()),
        misaligned(X),
        read_only(X.copy()),
        torch.tensor(X).T,
        torch.tensor(X[0]).expand(4, 4),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X)._neg_view(),
        torch.nn.Parameter(torch.tensor(X)),
    ],
)
def test_any_layout_is_read_rightly(make_call, x):
    is_torch = isinstance(x, torch.Tensor)
    call = warmed(make_call(DOUBLE), {"x": torch.tensor(X) if is_torch else X})
    for _ in range(CALLS):
        assert_equal(call({"x": x})["y"], 2 * numpy.array(x.tolist(), "float32"))


@each_library
def test_another_type_is_never_reinterpreted(make_call, make):
    call = warmed(make_call(DOUBLE), {"x": make(X)})
    message = refusal(call, {"x": make(X.astype("int32"))})
    assert message == "input 'x': expected float32 of shape (n, 4), got int32 of shape (4, 4)"
    assert_equal(call({"x": make(X + 1)})["y"], 2 * X + 2)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"a": X, "B": X}, "input 'B': expected one of 'a', 'b', got a name that the model lacks"),
        (
            {"a": X, "b": X, "bb": X},
            "input 'bb': expected one of 'a', 'b', got a name that the model lacks (is it 'b'?)",
        ),
        ({"a": X}, "input 'b': expected float32 of shape (n, 4), got nothing: the feed has 'a'"),
        ({"a": X, "b": X[:, :3]}, "input 'b': expected float32 of shape (n, 4), got float32 of shape (4, 3)"),
        ({"a": X, "b": X[0]}, "input 'b': expected float32 of shape (n, 4), got float32 of shape (4,)"),
        ({"a": X, "b": X[:3]}, "input 'b': expected float32 of shape (n, 4) with n = 4 as in 'a', got float32 of"),
        ({"a": X, "b": X.tolist()}, "or an OrtValue, float32 of shape (n, 4), got list"),
        ({"a": X, "b": X.ctypes.data}, "got int"),
        ({"a": X, "b": None}, "got NoneType"),
        ({"a": X, "b": X.astype(object)}, "got object of shape (4, 4)"),
        (
            {"a": X, "b": torch.empty(4, 4, device="meta")},
            "input 'b': expected float32 of shape (n, 4), got an unreadable",
        ),
        ({"a": torch.ones(4, 4), "b": torch.ones(4, 4).to_sparse()}, "got an unreadable Tensor"),
        ([X, X], "feed: expected a dict with the keys 'a', 'b', got list"),
    ],
)
def test_a_bad_feed_is_named_and_harms_nothing(make_call, feed, message):
    call = make_call(TWO_WAY)
    assert message in refusal(call, feed)
    assert message in refusal(warmed(call, {"a": X, "b": X}), feed)
    assert_equal(call({"a": X, "b": X + 1})["sum"], 2 * X + 1)


def test_an_error_has_fields_and_survives_a_pickle():
    with pytest.raises(ortkit.OrtkitError) as caught:
        session_of(DOUBLE)({"x": X[0]})
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.tensor, error.expected, error.received) == ("x", "float32 of shape (n, 4)", "float32 of shape (4,)")


def test_a_model_may_broadcast_over_a_symbol(make_call):
    assert_equal(make_call(TWO_WAY)({"a": X, "b": X[:1]})["sum"], X + X[:1])


@each_library
def test_a_model_s_own_failure_comes_through(make_call, make):
    call, feed = make_call(RESHAPE), {"x": make(numbers(6)), "to": numpy.array([2, 3])}
    with pytest.raises(Exception, match="Reshape") as caught:
        warmed(call, feed)({**feed, "to": numpy.array([5, 5])})
    assert not isinstance(caught.value, ortkit.OrtkitError)
    assert_equal(call(feed)["y"], -numbers(2, 3))


@each_library
@pytest.mark.parametrize("rows", [1, 8])
def test_a_buffer_of_the_wrong_size_is_left_alone(make, rows):
    y = make(X)
    step = session_of(DOUBLE).bind(outputs={"y": y})
    for _ in range(2):
        before = read(y)
        message = refusal(step, {"x": make(numbers(rows, 4))})
        assert message.startswith(f"output 'y': expected a buffer for float32 of shape ({rows}, 4), which these inputs")
        assert_equal(y, before)
        warmed(step, {"x": make(X)})
        assert_equal(y, 2 * X)


@each_library
def test_a_buffer_of_the_right_size_and_the_wrong_shape(make):
    step, feed = session_of(RESHAPE).bind(outputs={"y": make(numbers(2, 3))}), {"x": on_device(numbers(6))}
    warmed(step, {**feed, "to": numpy.array([2, 3])})
    assert "a buffer for float32 of shape (3, 2)" in refusal(step, {**feed, "to": numpy.array([3, 2])})


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"total": X.copy()}, "output 'total': expected one of 'sum', 'gap', got a name that the model lacks"),
        ({"sum": numbers(4, 3)}, "output 'sum': expected float32 of shape (n, 4), got float32 of shape (4, 3)"),
        ({"sum": X.astype("int32")}, "got int32"),
        ({"sum": read_only(X.copy())}, "output 'sum': expected a writable buffer, got one that is read-only"),
        ({"sum": onnxruntime.OrtValue.ortvalue_from_numpy(read_only(X.copy()))}, "read-only"),
        ({"sum": torch.ones(4, 4, requires_grad=True)}, "requires grad"),
        ({"sum": X.copy().T}, "not contiguous"),
        ({"sum": torch.ones(4, 8)[:, ::2]}, "not contiguous"),
        ({"sum": Foreign(X.copy().T)}, "not contiguous"),
        ({"sum": X.astype(X.dtype.newbyteorder())}, "byte-swapped"),
        ({"sum": misaligned(X)}, "misaligned"),
        ({"sum": X[:3], "gap": X[1:]}, "output 'gap': expected a buffer of its own, got one that shares memory with"),
        ({"sum": tensor_at(4096, (4, 4), "float32", "cuda:7")}, "where the session is, got one on cuda:7"),
        (["sum"], "outputs: expected a dict from output names to buffers, got list"),
    ],
)
def test_a_bad_buffer_is_refused_at_once(outputs, message):
    assert message in refusal(session_of(TWO_WAY).bind, outputs=outputs)


@pytest.mark.library("array_api_strict")  # only NumPy 2 says through DLPack that an array is read-only
def test_a_read_only_dlpack_buffer():
    assert "read-only" in refusal(session_of(DOUBLE).bind, outputs={"y": Foreign(read_only(X.copy()))})


@pytest.mark.on("cpu")
def test_a_cpu_session_takes_no_buffer_on_cuda():
    message = refusal(session_of(DOUBLE).bind, outputs={"y": tensor_at(4096, (4, 4), "float32", "cuda")})
    assert message == "output 'y': expected a buffer on cpu, where the session is, got one on cuda"


def test_a_tensor_whose_memory_is_gone(make_call):
    x = torch.tensor(X)
    step = warmed(session_of(DOUBLE).bind(), {"x": x})
    x.untyped_storage().resize_(0)
    assert "with no memory" in refusal(step, {"x": x})


def test_raw_addresses_in_and_out():
    x, y = numbers(8, 4), numbers(4, 4)
    step = session_of(DOUBLE).bind(outputs={"y": tensor_at(y.ctypes.data, y.shape, y.dtype, owner=y)})
    for row in range(CALLS):
        feed = {"x": tensor_at(x[row].ctypes.data, (4, 4), numpy.float32, owner=x)}
        step(feed)
        assert_equal(y, 2 * x[row : row + 4])
        assert_equal(session_of(DOUBLE)(feed)["y"], y)


SHEAR = numpy.eye(4, dtype="float32") + numpy.eye(4, k=1, dtype="float32")


@each_library
def test_a_buffer_that_is_also_the_input(make):
    x, expected = make(SHEAR), SHEAR
    step = warmed(session_of(SQUARE).bind(outputs={"y": x}), {"x": make(SHEAR)})
    refill(x, SHEAR)
    for _ in range(CALLS):
        step({"x": x})
        assert_equal(x, expected := expected @ expected)


@pytest.mark.parametrize("offset", [0, 1, 15, 16, 17, 31, 32])
def test_an_input_that_overlaps_a_buffer_by_any_amount(offset):
    pool = numbers(48)
    x, y = pool[offset : offset + 16].reshape(4, 4), pool[16:32].reshape(4, 4)
    step = warmed(session_of(SQUARE).bind(outputs={"y": y}), {"x": X})
    pool[:] = numbers(48)
    expected = x @ x
    assert_equal(step({"x": x})["y"], expected)


@each_library
def test_a_result_that_is_fed_in_again_is_left_alone(make):
    step = session_of(SQUARE).bind()
    x, expected = warmed(step, {"x": make(SHEAR)})({"x": make(SHEAR)})["y"], SHEAR @ SHEAR
    for _ in range(CALLS):
        y = step({"x": x})["y"]
        assert_equal(x, expected)
        assert_equal(x := y, expected := expected @ expected)


@each_library
def test_results_never_alias_an_input_or_a_weight(make_call, make):
    text = "g (float[2] x) => (float[2] x, float[2] same, float[2] w) <float[2] w = {7, 8}> { same = Identity(x) }"
    call, x = make_call(text), make(numbers(2))
    for _ in range(CALLS):
        outputs = call({"x": x})
        assert [read(tensor).tolist() for tensor in outputs.values()] == [[0, 1], [0, 1], [7, 8]]
        for tensor in outputs.values():
            refill(tensor, numbers(2, start=-5))


@each_library
def test_a_buffer_for_an_output_that_is_an_input(make):
    buffer = make(X)
    step = session_of("g (float[n, 4] x) => (float[n, 4] x) {}").bind(outputs={"x": buffer})
    for start in range(CALLS):
        step({"x": make(X + start)})
        assert_equal(buffer, X + start)


def many_inputs(count):
    names = [f"x{number}" for number in range(count)]
    declared = ", ".join(f"float[n, m] {name}" for name in names)
    return f"g ({declared}) => (float[all, m] y) {{ y = Concat<axis = 0>({', '.join(names)}) }}", names


@each_library
@pytest.mark.parametrize("count", [1, 7])
def test_an_input_that_is_refilled_or_replaced_is_seen(make, count):
    text, names = many_inputs(count)
    step, feed = session_of(text).bind(), {name: make(X) for name in names}
    for start in range(2 * CALLS):
        feed[names[-1]] = refill(feed[names[-1]], X + start) if start < CALLS else make(X + start)
        assert_equal(read(step(feed)["y"])[-4:], X + start)


def retype(array):
    array.dtype = "int32"


def regrow(array):
    array.resize((4000, 4), refcheck=False)
    array.resize((4, 4), refcheck=False)
    array += 1


CHANGES_IN_PLACE = {
    "torch transposed": (torch.tensor, torch.Tensor.t_),
    "torch transposed through data": (torch.tensor, lambda x: setattr(x, "data", x.data.T)),
    "torch moved": (torch.tensor, lambda x: x.set_(torch.ones(x.shape))),
    "torch shrunk": (torch.tensor, lambda x: x.resize_(2, 4)),
    "torch retyped": (torch.tensor, lambda x: setattr(x, "data", x.data.view(torch.int32))),
    "numpy reshaped": (numpy.array, lambda x: setattr(x, "shape", (-1,))),
    "numpy retyped": (numpy.array, retype),
    "numpy moved": (numpy.array, regrow),
}
each_change = pytest.mark.parametrize(("make", "change"), CHANGES_IN_PLACE.values(), ids=list(CHANGES_IN_PLACE))


def outcome(call, feed):
    try:
        return read(call(feed)["y"]).tolist()
    except ortkit.BindingError as error:
        return str(error)


@each_change
@pytest.mark.parametrize("count", [1, 7])
def test_an_input_that_is_changed_in_place(make, change, count):
    text, names = many_inputs(count)
    feed = {name: make(X) for name in names}
    step = warmed(session_of(text).bind(), feed)
    before = outcome(step, feed)
    change(feed[names[-1]])
    assert before != outcome(step, feed) == outcome(session_of(text), feed)


@each_change
def test_a_buffer_that_is_changed_in_place(make, change):
    y = make(X)
    step = warmed(session_of(DOUBLE).bind(outputs={"y": y}), {"x": X})
    change(y)
    found = outcome(step, {"x": X + 1})
    assert found == (2 * X + 2).tolist() or found.startswith("output 'y': expected")


@pytest.mark.parametrize(
    ("make", "change"),
    [*list(CHANGES_IN_PLACE.values())[:-1], (numpy.array, read_only), (torch.tensor, torch.Tensor.requires_grad_)],
)
def test_a_result_that_is_changed_in_place(make, change):
    step = warmed(session_of(DOUBLE).bind(), {"x": make(X)})
    outputs = step({"x": make(X)})
    change(outputs.pop("y"))
    assert_equal(step({"x": make(X + 1)})["y"], 2 * X + 2)


def test_a_buffer_that_becomes_read_only():
    y = X.copy()
    step = warmed(session_of(DOUBLE).bind(outputs={"y": y}), {"x": X})
    read_only(y)
    assert "read-only" in refusal(step, {"x": X + 1})
    assert_equal(y, 2 * X)


@pytest.mark.parametrize(
    "make", [numpy.array, LIBRARIES["torch"], lambda x: Foreign(x)], ids=["numpy", "torch", "dlpack"]
)
def test_many_threads_get_their_own_answers(make_call, make):
    calls = [make_call(DOUBLE), make_call(DOUBLE.replace("g (", "other ("))]

    def work(number):
        for turn in range(40):
            x = numbers(1 + number % 2 * turn % 3, 4, start=100 * number + turn)
            assert_equal(calls[number // 4]({"x": make(x)})["y"], 2 * x)
            assert_equal(session_of(DOUBLE).run(None, {"x": x})[0], 2 * x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6), timeout=120))


def test_a_thread_that_has_ended_keeps_its_result():
    step, results = session_of(DOUBLE).bind(), []
    for factor in range(6):
        thread = threading.Thread(target=lambda x: results.append(step({"x": x})["y"]), args=[factor * X])
        thread.start()
        thread.join(60)
    for factor in range(6):
        assert_equal(results[factor], 2 * factor * X)


def test_a_result_is_not_overwritten_by_the_call_that_takes_a_strided_view_of_it():
    step = warmed(session_of(DOUBLE).bind(), {"x": X})
    y = step({"x": X})["y"]
    assert_equal(step({"x": y[::-1]})["y"], 4 * X[::-1])
    assert_equal(y, 2 * X)


@pytest.mark.on("webgpu")
@pytest.mark.parametrize("what", ["result", "input", "binding"])
def test_a_device_buffer_is_not_freed_during_another_thread_s_run(what):
    """The plugin would give it to two owners."""
    session, x = session_of(DOUBLE), on_device(X)
    held = {"result": session({"x": x})["y"], "input": x, "binding": warmed(session.bind(), {"x": X})}
    held = [held[what]]
    del x
    dropper = threading.Thread(target=held.clear)
    with lock_of("webgpu"):
        dropper.start()
        dropper.join(0.2)
        assert dropper.is_alive()
    dropper.join(60)
    assert not dropper.is_alive()


def test_a_symbol_is_never_evaluated(tmp_path):
    proto = onnx.load_from_string(model(DOUBLE))
    symbol = f"open({str(tmp_path / 'evaluated')!r}, 'w') and n + 1"
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_param = symbol
    step = ortkit.Session(proto.SerializeToString(), device=DEVICE).bind()
    assert_equal(warmed(step, {"x": X})({"x": X})["y"], 2 * X)
    assert list(tmp_path.iterdir()) == []


def test_a_model_that_declares_the_wrong_output_shape(make_call):
    call = make_call(RESHAPE.replace("[rows, columns]", "[2, 3]"))
    for _ in range(CALLS):
        assert_equal(call({"x": numbers(6), "to": numpy.array([3, 2])})["y"], -numbers(3, 2))


def test_nothing_waits_for_the_garbage_collector():
    gc.collect()
    gc.disable()
    try:
        step = warmed(session_of(DOUBLE, "cpu" if DEVICE == "cuda" else DEVICE).bind(), {"x": X})
        result = weakref.ref(step({"x": X})["y"])
        assert result() is not None
        del step
        assert result() is None
    finally:
        gc.enable()
