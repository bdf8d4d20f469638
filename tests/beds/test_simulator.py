"""The simulator itself. Its tests are in tests/cudasim/selftest, and these run them in processes that have it."""

import functools
import re
import shutil
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.bed import ROOT, Bed, run
from support.cudasim import RELEASES, SOURCES, cuda_bed, exported_functions, library

SELFTEST = SOURCES / "selftest"
COMPUTES_NOTHING = re.compile(r"Create|Destroy|Get|Set|Finalize")
LIST_PATTERNS = "from support.simulated_gpu import kernel_patterns; print(*kernel_patterns(), sep='\\n')"


def run_selftest(bed, pattern, **variables):
    """Return what the simulator has printed during the tests in those files. All must pass, and none may skip."""
    bed.with_simulator(PYTHONPATH=f"{ROOT / 'src'}:{ROOT / 'tests'}", **variables)
    results = bed.folder / "results.xml"
    options = ["-q", "--capture=sys", "-p", "no:cacheprovider", "-p", "support.simulated_gpu", f"--junitxml={results}"]
    process = bed.run(bed.python, "-m", "pytest", *options, *sorted(SELFTEST.glob(pattern)), timeout=600)
    assert process.returncode == 0, process.stdout + "\n".join(re.findall(r"\[sim\] FAULT.*", process.stderr))
    assert ElementTree.parse(results).find(".//skipped") is None
    return process.stderr


@pytest.fixture
def bare_bed(tmp_path):
    """Return a bed with the tests' own Python, which has no CUDA library but the simulator."""
    bed = Bed(tmp_path)
    bed.python = Path(sys.executable)
    return bed


@pytest.fixture(scope="module")
def trace_of_kernel_tests(tmp_path_factory):
    """Return a function that runs the tests of the kernels on a release, unless they have passed there already."""

    @functools.cache
    def trace_on(release):
        folder = tmp_path_factory.mktemp("simulator")
        try:
            return run_selftest(cuda_bed(folder, release), "test_kernels_*.py", SIM_TRACE=1)
        finally:
            shutil.rmtree(folder)

    return trace_on


def test_deliberate_faults_are_caught(bare_bed):
    assert "[sim] FAULT 700" in run_selftest(bare_bed, "test_api_*.py", SIM_DEVICES=2)


@pytest.mark.parametrize("release", RELEASES)
def test_the_kernels_give_the_results_of_the_cpu(trace_of_kernel_tests, release):
    faults = set(re.findall(r"^\[sim\] FAULT (\d+)", trace_of_kernel_tests(release), re.MULTILINE))
    assert faults == {"801"}  # from the tests of what is not implemented


def test_no_kernel_or_routine_is_left_untested(trace_of_kernel_tests, bare_bed):
    trace = "".join(map(trace_of_kernel_tests, RELEASES))
    bare_bed.with_simulator(PYTHONPATH=ROOT / "tests")
    patterns = bare_bed.run(bare_bed.python, "-c", LIST_PATTERNS, check=True).stdout.splitlines()
    assert set(re.findall(r"^\[sim\] +matches (.*)", trace, re.MULTILINE)) == set(patterns)

    functions = exported_functions(library() / "libcuda.so.1")
    routines = {
        name for name in functions if name.startswith(("cublas", "cudnn")) and not COMPUTES_NOTHING.search(name)
    }
    assert "cudnnBackendExecute" in routines
    assert routines - set(re.findall(r"^\[sim\] dev\d (\w+)", trace, re.MULTILINE)) == set()


def test_the_wheel_holds_nothing_of_the_simulator(tmp_path):
    run("uv", "build", "--wheel", "--out-dir", tmp_path, ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
    assert "ortkit/__init__.py" in names
    assert [name for name in names if not re.match(r"ortkit(/|-.*\.dist-info/)", name)] == []
    assert [name for name in names if re.search(r"cudasim|simulated_gpu|\.(c|h|so)\b", name)] == []
