"""Runs tests/binding, the examples and the benchmarks inside a bed."""

import re
import subprocess
from xml.etree import ElementTree

from support import docs
from support.bed import ROOT, run

TOOLS = ["pytest", "filelock", "hypothesis", "onnx", "ml-dtypes", "tqdm"]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if "ray" not in path.name)  # test_ray.py runs that
TIME_LIMIT = 900
# The plugin does nothing on a real GPU. It imports `support` before conftest.py can have that rewritten.
_SIMULATOR_PLUGIN = ["-p", "support.simulated_gpu", "-W", "ignore::pytest.PytestAssertRewriteWarning"]


def manual():
    """Return the code of docs/binding.md as one program, and the lines that it says it prints."""
    code = "\n".join(docs.blocks(ROOT / "docs/binding.md", "python"))
    expected = re.findall(r"print\(.*  # (.*)", code)
    assert len(expected) >= 5
    return code, expected


def run_inside(bed, *arguments, **variables):
    variables = _with_the_checkout(bed, **variables)
    return run(bed.python, *arguments, variables=variables, folder=bed.folder, check=True, timeout=TIME_LIMIT).stdout


def assert_suite_passes(bed, device, *options, setup=None, **variables):
    """Run the binding's suite. Every test that applies must pass, and the suite must find that setup, if one is given.

    The suite prints to this process's output, so what it has said is not lost if the two are stopped.
    """
    results = bed.folder / "results.xml"
    results.unlink(missing_ok=True)
    plugins = ["-p", "no:cacheprovider", *(_SIMULATOR_PLUGIN if device == "cuda" else [])]
    command = [bed.python, "-m", "pytest", "-q", *plugins, f"--junitxml={results}", ROOT / "tests/binding", *options]
    variables = _with_the_checkout(bed, ORTKIT_TEST_DEVICE=device, **variables)
    status = subprocess.run(command, env=variables, cwd=bed.folder, timeout=TIME_LIMIT).returncode
    assert results.exists(), f"the suite ended early, with status {status}"
    report = ElementTree.parse(results)
    cases = report.iter("testcase")
    not_passed = [case.get("name") for case in cases if {part.tag for part in case} & {"failure", "error", "skipped"}]
    assert (status, not_passed) == (0, [])
    if setup:
        assert report.find(".//property[@name='setup']").get("value") == str(setup)


def _with_the_checkout(bed, **variables):
    path = filter(None, [str(ROOT / "src"), str(ROOT / "tests"), bed.variables.get("PYTHONPATH")])
    return {**bed.variables, "PYTHONPATH": ":".join(path), **variables}
