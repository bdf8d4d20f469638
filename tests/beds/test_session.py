"""`Session`, `available`, `require` and `preload`, in the environments of their users."""

import pytest

from support import conda, native
from support.bed import SOUND_12, SOUND_13

RUN_ON_THE_CPU = """
    import numpy, onnxruntime, ortkit
    session = ortkit.Session("model.onnx")
    feed = {tensor.name: numpy.ones(tensor.shape, "float32") for tensor in session.get_inputs()}
    assert isinstance(session, onnxruntime.InferenceSession)
    assert session.run(None, feed)[0].flat[0] == 4 * 3 * 3 * 8
    print(session.device, ortkit.available("cuda"), ortkit.available("cpu"), ortkit.available("no such"))
"""
MAPPED = 'sorted({line.split()[-1] for line in open("/proc/self/maps") if "/libcu" in line and "libcuda." not in line})'


@pytest.mark.parametrize(
    ("python", "requirements"),
    [
        ("3.9", ["onnxruntime-gpu==1.16.0", "numpy<2"]),
        ("3.10", ["onnxruntime-gpu==1.23.2"]),
        ("3.12", ["onnxruntime==1.26.0"]),
        ("3.13", ["onnxruntime-gpu==1.32.0"]),
    ],
)
@pytest.mark.parametrize("driver", [False, True], ids=["no driver", "driver"])
def test_with_no_gpu_and_none_asked_for_the_cpu_is_used_in_silence(make_bed, python, requirements, driver):
    bed = make_bed(*requirements, python=python)
    result = (bed.with_driver() if driver else bed).script(RUN_ON_THE_CPU)
    assert (result.stdout, result.stderr) == ("cpu False True False\n", "")


def test_a_machine_with_a_gpu_never_gets_the_cpu_unasked(make_bed):
    bed = make_bed("onnxruntime==1.32.0")
    bed.put_on_path(native.driver(bed.folder / "driver", gpus=["8.9"]))
    assert bed.session_error("") == "cpu-build-active"
    assert bed.session_error("providers=['CUDAExecutionProvider', 'CPUExecutionProvider']") == "cpu-build-active"
    assert bed.session_error("device='cpu'") == "a session on cpu"
    assert "cpu-build-active" in bed.script("import ortkit; ortkit.preload()").stderr
    bed.variables["CUDA_VISIBLE_DEVICES"] = "-1"
    assert bed.session_error("") == "a session on cpu"


def test_a_failure_prints_no_fallback_and_carries_the_doctor_s_findings(make_bed):
    result = (
        make_bed(*SOUND_13)
        .with_driver()
        .script("""
        import pickle, ortkit
        for attempt in (lambda: ortkit.Session("model.onnx", device="cuda:0"), lambda: ortkit.require("cuda:0")):
            try:
                attempt()
            except ortkit.DeviceError as error:
                copy = pickle.loads(pickle.dumps(error))
                assert copy.findings == error.findings and error.findings[0].remedy in str(copy)
                print(error.device, [finding.code for finding in error.findings])
    """)
    )
    assert (result.stdout, result.stderr) == ("cuda:0 ['no-device']\n" * 2, "")


@pytest.mark.parametrize("requirements", [SOUND_12, SOUND_13], ids=["CUDA 12", "CUDA 13"])
def test_after_preload_plain_code_reaches_the_driver_with_one_set(make_bed, requirements):
    bed = make_bed(*requirements).with_driver()
    result = bed.script(f"""
        import ortkit
        ortkit.preload()
        import onnxruntime
        onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"])
        print(*{MAPPED}, sep="\\n", file=open("mapped", "w"), flush=True)
    """)
    assert "CUDA failure 100" in result.stdout
    mapped = (bed.folder / "mapped").read_text().split()
    assert any("libcudnn" in path for path in mapped)
    assert all(path.startswith(str(bed.site)) for path in mapped)


def test_a_library_for_rare_operators_that_will_not_load_stops_no_session(make_bed):
    bed = make_bed(*SOUND_13).uninstall("nvidia-cufft").with_driver()
    native.library(bed.site / "nvidia/cu13/lib/libcufft.so.12", "extern int absent; int *reference = &absent;")
    assert bed.session_error() == "no-device"


def test_a_path_set_too_late_for_the_loader_still_serves(make_bed, tmp_path):
    bed = make_bed(*SOUND_12).move_wheels_to(tmp_path / "somewhere").with_driver()
    loaded = bed.evaluate(f"""
        import os, ortkit
        os.environ["LD_LIBRARY_PATH"] = "{tmp_path}/somewhere/lib64"
        result = ortkit.preload()
    """)
    assert f"{tmp_path}/somewhere/lib64/libcublas.so.12" in loaded


@pytest.mark.parametrize("order", ["import torch; start()", "start(); import torch"])
def test_torch_keeps_its_own_libraries(make_bed, tmp_path, order):
    make_bed(*SOUND_12).move_wheels_to(tmp_path / "newer")
    bed = make_bed("onnxruntime-gpu==1.23.2", "torch==2.4.1").put_on_path(tmp_path / "newer/lib64").with_driver()
    codes, cudnn, mapped = bed.evaluate(f"""
        import ortkit
        codes = []
        def start():
            try:
                ortkit.Session("model.onnx", device="cuda")
            except ortkit.DeviceError as error:
                codes.extend(finding.code for finding in error.findings)
        {order}
        result = codes, torch.backends.cudnn.version(), {MAPPED}
    """)
    assert (codes, cudnn) == (["no-device"], 90100)
    assert [path for path in mapped if not path.startswith(str(bed.site))] == []


def test_it_is_an_inference_session_in_every_other_respect(make_bed):
    result = make_bed("onnxruntime-gpu==1.32.0").script("""
        import pathlib, warnings, onnxruntime, ortkit
        from ortkit import Session

        def raised(call):
            try:
                call()
            except Exception as error:
                return type(error).__name__

        assert issubclass(Session, onnxruntime.InferenceSession)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 3
        for model in (pathlib.Path("model.onnx"), pathlib.Path("model.onnx").read_bytes()):
            session = Session(model, options, [("CPUExecutionProvider", {})])
            assert session.get_session_options().intra_op_num_threads == 3
            assert not session._enable_fallback
        assert "matmul" in session.placement["CPUExecutionProvider"]

        assert raised(lambda: session.set_providers(["CUDAExecutionProvider"])) == "DeviceError"
        session.set_providers(["CPUExecutionProvider"])
        assert session.device == "cpu" and not session._enable_fallback

        assert Session(path_or_bytes="model.onnx", providers=["cpu"], disabled_optimizers=[]).device == "cpu"
        assert raised(lambda: Session("model.onnx", provider="CUDAExecutionProvider")) == "InputError"
        assert raised(lambda: Session("model.onnx", "cuda")) == "InputError"
        assert raised(lambda: session.run(None, {})) == "ValueError"
        assert raised(lambda: Session("absent.onnx")) == "NoSuchFile"
        assert raised(lambda: Session(b"not a model")) == "InvalidProtobuf"
        assert raised(lambda: Session("model.onnx", device="cuda:x")) == "InputError"
        assert raised(lambda: Session("model.onnx", providers="CUDAExecutionProvider")) == "InputError"
        assert raised(lambda: Session("model.onnx", providers=["CPUExecutionProvider"], device="cuda")) == "InputError"
        assert raised(lambda: Session("model.onnx", device="openvino")) == "DeviceError"
        with warnings.catch_warnings(record=True) as caught:
            assert Session("model.onnx", providers=["CPUExecutionProvider", "CUDAExecutionProvider"]).device == "cpu"
        assert "CUDAExecutionProvider is left out" in str(caught[0].message)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_failed_move_to_another_device_leaves_the_session_working(make_bed):
    assert make_bed(*SOUND_13).with_driver().evaluate("""
        import numpy, ortkit
        session = ortkit.Session("model.onnx", device="cpu")
        try:
            session.set_providers(["CUDAExecutionProvider"])
        except ortkit.DeviceError as error:
            feed = {tensor.name: numpy.ones(tensor.shape, "float32") for tensor in session.get_inputs()}
            result = [error.findings[0].code, session.device, len(session.run(None, feed))]
    """) == ["no-device", "cpu", 1]


def test_a_fault_that_shows_only_in_run_gets_its_findings(make_bed):
    """No CUDA session can be made here, so a CPU session stands in, raising the message that 1.32 holds."""
    bed = make_bed(*SOUND_13).uninstall("nvidia-cudnn-cu13").with_wheels_on_path().with_driver()
    assert (
        bed.evaluate("""
        import onnxruntime, ortkit
        from ortkit.runtime import request
        def run(*arguments):
            raise RuntimeError("cuDNN is unavailable or disabled for CUDA Execution Provider: ")
        session = ortkit.Session("model.onnx", device="cpu")
        session._settle(request.read("cuda", None, None), [])
        onnxruntime.InferenceSession.run = run
        try:
            session.run(None, {})
        except ortkit.DeviceError as error:
            result = error.findings[0].code
    """)
        == "cudnn-missing"
    )


def test_placement_on_a_release_that_cannot_tell(make_bed):
    result = make_bed("onnxruntime==1.23.2").script("import ortkit; ortkit.Session('model.onnx').placement")
    assert "OrtkitError: ONNX Runtime 1.23.2 can't tell" in result.stderr


def test_with_nothing_installed_the_name_imports_and_the_call_explains(make_bed):
    assert make_bed("packaging").session_error("device='cpu'") == "not-installed"


def test_a_frozen_application_is_never_started_again(make_bed):
    result = (
        make_bed("onnxruntime-gpu==1.23.2")
        .put_on_path(conda.driver_595())
        .script("""
        import subprocess, sys, ortkit
        sys.frozen, subprocess.Popen = True, None
        ortkit.Session("model.onnx", device="cuda")
    """)
    )
    assert "[cuda-lib-missing]" in result.stderr
