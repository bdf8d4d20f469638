"""The binding's suite on each release and device, and what the manual shows of it."""

import json
import re
import shutil

import pytest

from support import conda, setups
from support.bed import ROOT, WEBGPU, Bed
from support.binding import EXAMPLES, TOOLS, assert_suite_passes, manual, run_inside


@pytest.fixture(scope="module")
def shared_bed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binding")
    bed = Bed.with_uv(folder, *WEBGPU, *TOOLS, "torch==2.13.0", "jax==0.10.2", "array-api-strict")
    bed.variables.update(conda.software_vulkan())
    yield bed
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bed(shared_bed):
    return shared_bed.install(*WEBGPU)


@pytest.mark.parametrize("setup", setups.WITHOUT_CUDA, ids=lambda setup: f"{setup.release}-{setup.device}")
def test_the_suite(bed, setup):
    assert_suite_passes(bed.install(f"onnxruntime=={setup.release}"), setup.device, setup=setup)


def test_the_suite_on_an_old_release_and_the_oldest_python(make_bed):
    bed = make_bed(f"onnxruntime=={setups.OLDEST.release}", "numpy<2", *TOOLS, "torch==2.4.1", python="3.9")
    assert_suite_passes(bed, "cpu", setup=setups.OLDEST)


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_what_it_says(bed, example, device):
    expected = re.findall(r"  # (.*)", "".join(line for line in example.open() if "print(" in line))
    assert expected
    assert run_inside(bed, example, device).splitlines() == expected


def test_the_manual_s_code_runs_on_webgpu(bed):
    code, expected = manual()
    code = code.replace('"cuda"', '"webgpu"').replace(".cuda()", "").replace("CUDAExecution", "CPUExecution")
    assert run_inside(bed, "-c", code).splitlines() == expected


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_the_benchmark_runs_and_its_contenders_agree(bed, device):
    rows = json.loads(run_inside(bed, ROOT / "benchmarks/binding.py", "--device", device, "--rounds", "1", "--json"))
    assert len(rows) >= 8
    assert all({"run", "IOBinding", "GpuBindingManager", "bind"} <= row["ratios"].keys() for row in rows)


def test_importing_ortkit_loads_no_tensor_library_and_a_call_only_those_in_use(bed):
    assert bed.evaluate("""
        import sys, ortkit
        loaded = lambda: sorted({"numpy", "onnxruntime", "torch", "jax", "cupy", "ml_dtypes"} & sys.modules.keys())
        ortkit.unsafe.tensor_at, ortkit.BindingError
        result = [loaded()]
        import numpy, ortkit.compat
        session = ortkit.Session("model.onnx", device="cpu")
        session.bind()({x.name: numpy.ones(x.shape, "float32") for x in session.get_inputs()})
        result.append(loaded())
    """) == [[], ["numpy", "onnxruntime"]]


def test_device_results_outlive_every_session_and_the_process_ends_cleanly(bed):
    assert bed.evaluate("""
        import gc, numpy, onnxruntime, ortkit
        def results(graph):
            session = ortkit.Session("model.onnx", device="webgpu")
            feed = {x.name: session.create_ortvalue_from_shape_and_type(x.shape, numpy.float32, "webgpu")
                    for x in session.get_inputs()}
            for value in feed.values():
                value.update_inplace(numpy.ones(value.shape(), "float32"))
            step = session.bind(graph=graph)
            return step, [step(feed)["y"] for _ in range(4)] + [session(feed)["y"]]
        orphans = results(False)[1] + results(True)[1]
        gc.collect()
        result = sorted({float(y.numpy().max()) for y in orphans})
        still_open = results(False), results(True)
    """) == [4 * 3 * 3 * 8]


def test_nvidia_s_driver_has_every_function_that_is_called(bed, monkeypatch):
    monkeypatch.setitem(bed.variables, "LD_LIBRARY_PATH", str(conda.driver_595()))
    missing, message = bed.evaluate("""
        import ctypes, ortkit
        from ortkit.vendors.nvidia.cuda.driver import _PARAMETERS  # without which no function can be called
        session = ortkit.Session("model.onnx", device="cpu")
        try:
            session({x.name: ortkit.unsafe.tensor_at(4096, x.shape, "float32", "cuda") for x in session.get_inputs()})
        except ortkit.BindingError as error:
            result = [name for name in _PARAMETERS if not hasattr(ctypes.CDLL("libcuda.so.1"), name)], str(error)
    """)
    assert missing == []
    assert message.endswith("cuInit failed with CUDA error 100")
