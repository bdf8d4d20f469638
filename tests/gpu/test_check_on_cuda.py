"""`ortkit check` on a real GPU. If the Python of the tests has ONNX Runtime, that is used."""

import importlib.util
import json
import os
import sys

import pytest

from support import models
from support.bed import SOUND_13, Bed, run
from support.gpu import NEEDS_A_GPU

pytestmark = NEEDS_A_GPU


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    python = sys.executable if importlib.util.find_spec("onnxruntime") else Bed.with_uv(folder, *SOUND_13).python

    def check(graph):
        model = models.save(folder / "checked.onnx", graph)
        options = ("--python", python, "--device", "cuda", "--shape", "n=256", "--seconds", "0.1", "--json")
        result = run(sys.executable, "-m", "ortkit", "check", model, *options, variables=os.environ)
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
