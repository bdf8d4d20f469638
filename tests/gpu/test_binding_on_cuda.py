"""The binding's examples and suite on CUDA."""

import pytest

from support.binding import EXAMPLES, assert_suite_passes, manual, run_inside

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_what_it_does_on_the_cpu(bed, example):
    assert run_inside(bed, example, "cuda") == run_inside(bed, example, "cpu") != ""


def test_the_manual_s_code_prints_what_it_says(bed):
    code, expected = manual()
    assert run_inside(bed, "-c", code).splitlines() == expected


@pytest.mark.parametrize("sync", ["device", "stream"])
def test_the_suite(bed, sync):
    assert_suite_passes(bed, "cuda", ORTKIT_TEST_SYNC=sync)
