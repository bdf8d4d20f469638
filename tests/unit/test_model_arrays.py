"""Files of inputs, and the error of an output."""

import math

import numpy
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as st

from ortkit.errors import InputError
from ortkit.models import agreement, arrays
from support import models
from support.memory_limit import error_with_little_memory

GRAPH = models.structure(models.build(models.WHOLE)).graph
X = numpy.arange(16, dtype="float32").reshape(2, 8)


def refusal(path):
    with pytest.raises(InputError, match=path.name) as raised:
        arrays.read_feed(path, GRAPH)
    return str(raised.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda file: numpy.savez(file, x=X),
        lambda file: numpy.savez_compressed(file, x=X.astype(">f4")),
        lambda file: numpy.savez(file, numpy.asfortranarray(X)),
        lambda file: numpy.save(file, X),
    ],
    ids=["named", "compressed and big-endian", "nameless and transposed", "npy"],
)
def test_every_way_to_save_an_array_gives_one_that_onnx_runtime_reads_rightly(tmp_path, save):
    with (tmp_path / "inputs").open("wb") as file:
        save(file)
    feed = arrays.read_feed(tmp_path / "inputs", GRAPH)
    assert (list(feed), feed["x"].dtype, feed["x"].flags.c_contiguous) == (["x"], X.dtype, True)
    assert (feed["x"] == X).all()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"z": X}, "has 'z', but the model's inputs are 'x'"),
        ({"x": X.astype("float64")}, "as float64 of shape [2, 8], but the model takes float32 of shape [n, 8]"),
        ({"x": X.T}, "as float32 of shape [8, 2], but"),
        ({"x": X[0]}, "as float32 of shape [8], but"),
        ({"x": numpy.array([{}])}, "holds Python objects, which are never unpickled"),
        ({}, "is not a .npz or .npy file with arrays"),
    ],
)
def test_arrays_that_do_not_fit(tmp_path, content, words):
    numpy.savez(tmp_path / "inputs.npz", **content)
    assert words in refusal(tmp_path / "inputs.npz")


def test_a_missing_input_is_a_fault_unless_the_feed_may_be_partial():
    arrays.check_feed({}, GRAPH, "the file", partial=True)
    with pytest.raises(InputError, match="the file lacks 'x'"):
        arrays.check_feed({}, GRAPH, "the file")


@pytest.mark.parametrize("save", [numpy.save, numpy.savez, numpy.savez_compressed])
def test_a_cut_file_and_a_table_of_text(tmp_path, save):
    with (path := tmp_path / "inputs").open("wb") as file:
        save(file, X)
    whole = path.read_bytes()
    for size in range(6, len(whole), 7):
        path.write_bytes(whole[:size])
        assert "is cut short" in refusal(path), size
    path.write_text("1,2,3\n")
    assert refusal(path).endswith("it is text")


@settings(max_examples=25)
@given(
    st.arrays(st.floating_dtypes() | st.integer_dtypes() | st.boolean_dtypes(), st.array_shapes(min_dims=0, min_side=0))
)
def test_an_array_has_no_error_against_itself(array):
    assert agreement.measure(array, array.copy()) == agreement.NONE


@pytest.mark.parametrize(
    ("result", "reference", "largest", "differing"),
    [
        ([1.0005, 1.1], [1.0, 1.0], 0.1, 0.5),
        ([1e-4, 1.0], [0.0, 1.0], 1e-4, 0),
        ([1e-7], [0.0], 1e-7, 0),
        ([2.0, -3e38], [1.0, -3e38], 1, 0.5),
        ([math.nan, 1.0], [1.0, 1.0], math.inf, 0.5),
        ([1.0, math.inf], [math.inf, -math.inf], math.inf, 1),
        ([2**62 + 1], [2**62], 1, 1),
        (numpy.uint8([0]), numpy.uint8([255]), 255, 1),
        ([True, True], [True, False], 1, 0.5),
        (["a", "b"], ["a", "c"], math.inf, 0.5),
        ([[1.0]], [1.0], math.inf, 1),
    ],
)
def test_errors(result, reference, largest, differing):
    error = agreement.measure(result, reference, tolerance=1e-3)
    assert (error.largest, error.differing) == (pytest.approx(largest), differing)


def test_the_relative_error_is_that_of_the_norms_and_does_not_overflow():
    assert agreement.measure([3e300, 5e300], [3e300, 4e300]).relative == pytest.approx(1 / 5)


@pytest.mark.linux
@pytest.mark.parametrize("save", [numpy.save, numpy.savez_compressed])
def test_a_whole_file_that_does_not_fit_in_memory_is_not_called_damaged(tmp_path, save):
    with open(tmp_path / "large", "wb") as file:
        save(file, numpy.zeros(100 << 20, "uint8"))
    code = "from ortkit.models.arrays import read_arrays as read"
    assert "MemoryError" in error_with_little_memory(code, tmp_path / "large", 50 << 20)


def test_a_header_that_states_more_than_any_memory_is_damage(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        numpy.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 58,)})
    assert "is cut short or damaged" in refusal(tmp_path / "x.npy")
