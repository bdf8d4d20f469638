"""The whole job, on the simulated GPU: from a double install to a PyTorch loop that never waits for the device."""

import numpy

from support import models
from support.bed import ROOT
from support.cudasim import library

LOOP = """
    import numpy, ortkit, torch
    from support.simulated_gpu import counted

    session = ortkit.Session("layer.onnx", device="cuda", sync="stream")
    layer = session.bind()

    def steps(state, count):
        for _ in range(count):
            state = layer({"x": state})["y"] * 0.5
        return state

    state = steps(torch.from_numpy(numpy.load("start.npy")).cuda(), 4)
    with counted() as cost:
        state = steps(state, 8)
    result = {"device": str(state.device), "state": state.cpu().tolist(), "host_waits": cost.host_waits, **vars(cost)}
"""


def test_a_double_install_is_repaired_and_then_runs_a_bound_loop_with_no_wait(make_bed):
    bed = make_bed("onnxruntime-gpu==1.23.2", "torch==2.13.0", "packaging").install("onnxruntime==1.23.2")
    bed.with_simulator()
    assert bed.plain() == "CPU"
    report = bed.doctor()
    assert (report["verdict"], report.errors) == ("broken", ["double-install"])
    assert report.cause["advice"].startswith("To remove onnxruntime 1.23.2 and install onnxruntime-gpu")

    said = bed.fix("--yes").stdout
    assert "\nNot 1.23.2: " in said and "\nProven: " in said, said
    assert bed.doctor()["verdict"] == "proven"
    assert bed.variables["LD_LIBRARY_PATH"] == str(library())
    assert bed.plain().startswith("providers: ['CUDAExecutionProvider'"), bed.last_log

    random = numpy.random.default_rng(0)
    expected, weights = random.random((3, 8), "float32"), random.random((8, 8), "float32") - 0.25
    numpy.save(bed.folder / "start.npy", expected)
    models.save(bed.folder / "layer.onnx", models.WHOLE, w=weights)
    for _ in range(12):
        expected = numpy.maximum(expected @ weights, 0) * 0.5
    bed.variables["PYTHONPATH"] = str(ROOT / "tests")
    loop = bed.evaluate(LOOP)
    assert loop["device"] == "cuda:0" and expected.any()
    numpy.testing.assert_allclose(loop["state"], expected, rtol=1e-4)
    costs = {name: loop[name] for name in ("host_waits", "allocations", "uploads", "downloads", "faults")}
    assert costs == dict.fromkeys(costs, 0)
    assert loop["kernels"] >= 8 * 3  # MatMul, Relu and PyTorch's product
