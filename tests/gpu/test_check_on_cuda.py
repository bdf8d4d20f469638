"""`ortkit check` on CUDA."""

import json
import sys

import pytest

from support import models

pytestmark = pytest.mark.gpu


@pytest.fixture
def check(bed):
    def check(graph):
        model = models.save(bed.folder / "checked.onnx", graph)
        options = ("--python", bed.python, "--device", "cuda", "--shape", "n=256", "--seconds", "0.1", "--json")
        result = bed.run(sys.executable, "-m", "ortkit", "check", model, *options)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return json.loads(result.stdout)

    return check


def test_a_whole_model_agrees_in_tf32_and_is_timed_in_every_way(check):
    report = check(models.WHOLE)
    assert (list(report["placement"]), report["matches_cpu"]) == (["CUDAExecutionProvider"], True)
    assert (list(report["timings"]), report["untimed"]) == (["cpu", "run", "bound", "captured"], {})


def test_a_split_model(check):
    report = check(models.SPLIT)
    assert [(node["operator"], node["role"]) for node in report["cpu_nodes"]] == [("Det", "compute")]
    assert (report["copies"]["to_host"], report["copies"]["to_device"], report["matches_cpu"]) == (1, 1, True)
