"""What the test command leaves out, and how it says so."""

import sys
from types import SimpleNamespace

import pytest

from support import needs, setups
from support.bed import ROOT, clean_variables, run

SUITE = """
import pytest
from support import needs

@pytest.mark.parametrize("case", [1, 2])
def test_a_bed(case):
    needs.programs("absent-program")

@pytest.mark.hardware
def test_a_gpu():
    pytest.skip("there is no GPU")
"""


@pytest.fixture
def run_suite(tmp_path):
    (tmp_path / "test_sample.py").write_text(SUITE)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = hardware")
    variables = {**clean_variables(), "PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "support.left_out"]
    return lambda ci: run(*command, variables={**variables, "CI": ci}, folder=tmp_path)


def test_what_is_left_out_is_listed_with_the_reason(run_suite):
    result = run_suite(ci="")
    assert result.returncode == 0
    assert "As absent-program is not installed" in result.stdout
    assert "  test_sample.py (2)\nAs there is no GPU:\n  test_sample.py\n" in result.stdout


def test_in_ci_only_a_test_of_hardware_may_be_left_out(run_suite):
    result = run_suite(ci="true")
    assert result.returncode == 1
    assert "CI may leave no test out, but absent-program is not installed" in result.stdout
    assert "2 failed, 1 skipped" in result.stdout


def test_a_missing_commit_is_a_missing_need(tmp_path):
    with pytest.raises(pytest.skip.Exception, match="git"):
        needs.commit(tmp_path, "0" * 40)


@pytest.mark.parametrize(
    ("marks", "is_run"),
    [
        ([pytest.mark.on("cuda"), pytest.mark.two_gpus, pytest.mark.library("cupy")], True),
        ([pytest.mark.releases(before=(1, 20))], True),
        ([pytest.mark.on("cuda"), pytest.mark.releases(before=(1, 20))], False),
        ([pytest.mark.on("cuda"), pytest.mark.library("jax")], False),
        ([pytest.mark.on("cdua")], False),
    ],
)
def test_a_test_of_the_binding_that_ci_would_never_run_is_noticed(marks, is_run):
    test = SimpleNamespace(iter_markers=lambda: marks)
    assert any(setup.lacks_for(test) is None for setup in setups.IN_CI) == is_run
