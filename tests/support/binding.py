"""Runs tests/binding, the examples and the benchmark inside a bed."""

import re

from support.bed import ROOT, run

TOOLS = ["pytest", "filelock", "hypothesis", "onnx", "ml-dtypes"]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if "ray" not in path.name)  # test_ray.py runs that


def run_inside(bed, *arguments, **variables):
    path = ":".join(filter(None, [str(ROOT / "src"), bed.variables.get("PYTHONPATH")]))
    variables = {**bed.variables, "PYTHONPATH": path, **variables}
    return run(bed.python, *arguments, variables=variables, folder=bed.folder, check=True, timeout=900).stdout


def passed_on(bed, device, *options):
    """How many tests have passed. All must, and none may skip."""
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/binding", *options]
    summary = run_inside(bed, *command, ORTKIT_TEST_DEVICE=device).splitlines()[-1]
    assert "skipped" not in summary
    return int(re.search(r"(\d+) passed", summary)[1])
