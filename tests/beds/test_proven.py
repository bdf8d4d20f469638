"""What "proven" and "available" are worth on a simulated GPU that lacks code, is held by one process, or is full."""

import contextlib
import fcntl
import json
import os
import shutil
import textwrap

import numpy
import pytest

import ortkit
from support import models, native
from support.bed import PLAIN_SCRIPT, ROOT, SOUND_12, SOUND_13, Bed
from support.cudasim import cuda_bed

CUDA = "CUDAExecutionProvider"
BUSY, FULL = "cuda-init-failed", "allocation-failed"
PRELUDE = """
import os, pickle, numpy, ortkit

def outcome(call, *arguments, **keywords):
    '''The cause of a DeviceError, the class of any other exception, or "ok".'''
    try:
        call(*arguments, **keywords)
    except ortkit.DeviceError as error:
        return error.findings[0].code
    except Exception as error:
        return type(error).__name__
    return "ok"

def ones(session):
    return {tensor.name: numpy.ones(tensor.shape, "float32") for tensor in session.get_inputs()}
"""
FAILS_IN_RUN = "(float[2, 3] x, float[?] z) => (float[2, 3] y) { y = Add(x, z) }"
NO_SUCH_OPERATOR = "(float[2] x) => (float[2] y) { y = com.microsoft.NoSuchOperator(x) }"
BIG_WEIGHTS = "(float[1, 2048] x) => (float[1, 2048] y) { y = MatMul(x, w) }"
BIG_RESULT = "(float[4096, 1] a, float[1, 4096] b) => (float[4096, 4096] y) { y = MatMul(a, b) }"


@pytest.fixture(scope="module", params=[SOUND_12, SOUND_13], ids=["1.23.2", "1.32.0"])
def sound(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proven")
    bed = Bed.with_uv(folder, *request.param, "packaging", "onnx", "tqdm").with_wheels_on_path().with_simulator()
    models.save(bed.folder / "fails_in_run.onnx", FAILS_IN_RUN)
    models.save(bed.folder / "no_such_operator.onnx", NO_SUCH_OPERATOR)
    models.save(bed.folder / "big_weights.onnx", BIG_WEIGHTS, w=numpy.ones((2048, 2048), "float32"))
    models.save(bed.folder / "big_result.onnx", BIG_RESULT)
    yield bed
    shutil.rmtree(folder)


@pytest.fixture
def bed(sound, monkeypatch):
    monkeypatch.setattr(sound, "variables", dict(sound.variables))
    return sound


@pytest.fixture
def exclusive(bed):
    """The GPU admits one process at a time."""
    return bed.with_simulator(SIM_EXCLUSIVE=bed.folder / "gpu.lock")


@contextlib.contextmanager
def held_by_this_process(bed):
    with open(bed.variables["SIM_EXCLUSIVE"], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def evaluate(bed, code):
    return bed.evaluate(PRELUDE + textwrap.dedent(code))


def guarded(bed, code):
    """Returns the result of `ortkit run`, and what each session in its summary obtained."""
    result = bed.guarded(bed.python, "-c", textwrap.dedent(code))
    summary = result.stderr.partition("obtained\n")[2].splitlines()
    return result, [line.split()[-1] for line in summary if line.startswith("  ")]


def assert_occupied(bed, code):
    report = bed.doctor()
    assert (report["verdict"], report.codes, report.cause["remedy"]) == ("no-gpu", [code], "nvidia-smi"), report
    assert "reboot" not in json.dumps(report).lower()


def test_the_probe_runs_cudnn_cublas_and_a_kernel_of_onnx_runtime(bed):
    report = bed.doctor()
    assert (report["verdict"], report.codes) == ("proven", [])
    trace = bed.with_simulator(SIM_TRACE=2).script(f"{PRELUDE}s = ortkit.Session('model.onnx'); s.run(None, ones(s))")
    assert all(call in trace.stderr for call in ("cudnnBackendExecute", "cublasSgemm", "OP_Mul")), trace.stderr[-2000:]


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (209, "gpu-arch-unsupported", "To install onnxruntime-gpu"),
        (222, "driver-too-old", "driver"),
        (0, "wrong-result", "not known"),  # the launch reports nothing, and nothing runs
    ],
)
def test_a_build_whose_own_kernels_fail_is_not_proven(bed, status, code, advice):
    report = bed.with_simulator(SIM_KERNEL_ERROR=status).doctor()
    assert (report["verdict"], report.codes) == ("broken", [code])
    assert advice in report.cause["advice"]
    assert evaluate(bed, "result = ortkit.available(), outcome(ortkit.require)") == [False, code]


@pytest.mark.parametrize(("status", "code"), [(209, "gpu-arch-unsupported"), (222, "driver-too-old")])
def test_a_repair_after_which_kernels_still_fail_ends_in_failure(make_bed, status, code):
    bed = make_bed(*SOUND_13).with_simulator(SIM_KERNEL_ERROR=status)
    report = json.loads(bed.fix("--yes", "--json", status=1).stdout)
    assert (report["changed"], report["verdict"], report["findings"][0]["code"]) == (True, "broken", code)


@pytest.mark.parametrize("release", ["1.23.2", "1.32.0"])
def test_after_torch_has_taken_the_gpu_the_answer_is_still_earned(tmp_path, release):
    bed = cuda_bed(tmp_path, release).with_simulator(SIM_EXCLUSIVE=tmp_path / "gpu.lock", SIM_DEVICES=2)
    bed.variables["PYTHONPATH"] = str(ROOT / "src")
    program = """
        import torch
        torch.empty(1, device="cuda:0"), torch.empty(1, device="cuda:1")
        assert ortkit.available() and ortkit.available("cuda:1") and torch.cuda.current_device() == 0
        import onnxruntime
        onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"])
        assert ortkit.Session("model.onnx").device == "cuda"
        os.environ["SIM_KERNEL_ERROR"] = "209"
        assert outcome(ortkit.require) == "gpu-arch-unsupported"
    """
    result, obtained = guarded(bed, PRELUDE + textwrap.dedent(program))
    assert (result.returncode, obtained) == (0, [CUDA]), result.stderr
    assert "ortkit: 2 sessions" in result.stderr
    shutil.rmtree(tmp_path)


def test_a_process_that_holds_the_gpu_alone_gets_no_false_alarm(exclusive):
    result = exclusive.script(
        PRELUDE
        + textwrap.dedent("""
        from concurrent.futures import ThreadPoolExecutor
        assert list(ThreadPoolExecutor().map(ortkit.available, ["cuda", "auto"])) == [True, True]
        if os.fork() == 0:  # asking has not started CUDA here
            os._exit(outcome(ortkit.Session, "model.onnx") != "ok")
        assert os.wait()[1] == 0
        session = ortkit.Session("model.onnx")
        assert session.device == "cuda" and ortkit.diagnose().verdict == "no-gpu"
        assert ortkit.available("cuda:0") and outcome(ortkit.require, "auto") == "ok"
        assert session.run(None, ones(session))[0].flat[0] == 288
    """)
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_model_s_own_errors_come_through_on_a_gpu_that_this_process_holds(exclusive):
    ours, plain = evaluate(
        exclusive.with_simulator(SIM_MEGABYTES=12),
        """
        import functools, onnxruntime
        def errors(make):
            failing, big = make("fails_in_run.onnx"), make("big_result.onnx")
            feed = {"x": numpy.ones((2, 3), "float32"), "z": numpy.ones(5, "float32")}
            runs = [(failing, feed), (big, ones(big))]
            return [
                *(outcome(make, name) for name in ("no_such_operator.onnx", "big_weights.onnx")),
                *(outcome(session.run, None, feed) for session, feed in runs),
                *(outcome(session if callable(session) else functools.partial(session.run, None), feed)
                  for session, feed in runs),
            ]
        plain = functools.partial(onnxruntime.InferenceSession, providers=["CUDAExecutionProvider"])
        result = errors(ortkit.Session), errors(plain)
    """,
    )
    assert ours == plain and "ok" not in ours


def test_kernels_that_fail_on_a_gpu_that_this_process_holds_get_their_cause(exclusive):
    assert (
        evaluate(
            exclusive.with_simulator(SIM_KERNEL_ERROR=222),
            """
        session = ortkit.Session("model.onnx")
        result = outcome(session.run, None, ones(session)), outcome(session, ones(session)), outcome(ortkit.require)
    """,
        )
        == ["driver-too-old"] * 3
    )


def test_a_gpu_that_another_process_holds(exclusive):
    with held_by_this_process(exclusive):
        assert_occupied(exclusive, BUSY)
        repair = exclusive.fix("--yes").stdout
        assert repair.startswith("Nothing to change") and "another process has it" in repair
        result, obtained = guarded(exclusive, PLAIN_SCRIPT)
        assert (result.returncode, obtained) == (1, [f"[{BUSY}]"])
        exclusive.plain()
    for log in (result.stderr, exclusive.last_log):
        cause = ortkit.explain(log)[0]
        assert (cause.code, cause.remedy) == (BUSY, "nvidia-smi")
        assert "reboot" not in f"{log} {cause}".lower()


def test_no_answer_outlasts_the_other_process(exclusive):
    exclusive.variables["PYTHONPATH"] = str(ROOT / "src")
    program = f"""
        import fcntl, onnxruntime
        def attempts():
            plain = outcome(onnxruntime.InferenceSession, "model.onnx", providers=["{CUDA}"])
            return outcome(ortkit.require), outcome(ortkit.Session, "model.onnx"), plain
        with open(os.environ["SIM_EXCLUSIVE"], "w") as lock:  # the simulator takes this for another process
            fcntl.flock(lock, fcntl.LOCK_EX)
            print(*attempts())
        print(*attempts())
    """
    result, _ = guarded(exclusive, PRELUDE + textwrap.dedent(program))
    assert result.stdout.splitlines() == [f"{BUSY} {BUSY} RuntimeError", "ok ok ok"], result.stderr


def test_run_lets_processes_take_turns_and_refuses_one_that_comes_second(exclusive):
    result, obtained = guarded(
        exclusive.with_simulator(SIM_MEGABYTES=12),
        f"""
        import subprocess, sys, onnxruntime
        def child():
            return subprocess.run([sys.executable, "-c", {PLAIN_SCRIPT!r}], capture_output=True, timeout=300).returncode
        def make(model):
            try:
                return onnxruntime.InferenceSession(model, providers=["{CUDA}"]).get_providers()[0]
            except Exception as error:
                return type(error).__module__.partition(".")[0]
        print(child(), *map(make, ["model.onnx", "no_such_operator.onnx", "big_weights.onnx", "model.onnx"]), child())
    """,
    )
    assert result.stdout.split() == ["0", CUDA, "onnxruntime", "onnxruntime", CUDA, "1"], result.stderr
    assert obtained == [CUDA, f"[{BUSY}]"]


def test_a_gpu_with_no_memory_for_tensors(bed):
    assert_occupied(bed.with_simulator(SIM_MEGABYTES=0), FULL)
    assert bed.fix("--yes").stdout.startswith("Nothing to change")
    assert evaluate(bed, "result = ortkit.available(), outcome(ortkit.require)") == [False, FULL]
    samples = "[{'x': numpy.ones((1, 2048), 'float32')}]"
    quantizing = f"result = outcome(ortkit.quantize, 'big_weights.onnx', 'out.onnx', {samples}, device='cuda')"
    assert evaluate(bed, quantizing) == FULL


def test_a_process_that_has_filled_the_gpu_still_has_it(bed):
    result = bed.script(
        PRELUDE
        + textwrap.dedent("""
        session = ortkit.Session("model.onnx")
        session.run(None, ones(session))
        os.environ["SIM_MEGABYTES"] = "0"
        assert ortkit.diagnose().findings[0].code == "allocation-failed"
        assert ortkit.available() and session.run(None, ones(session))[0].flat[0] == 288
    """)
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("function", "status", "megabytes"),
    [("cudaSetDevice", 2, 4096), ("cublasCreate_v2", 3, 4096), ("cublasCreate_v2", 1, 64), ("cudnnCreate", 4000, 64)],
)
def test_a_gpu_too_full_for_the_provider_to_start(bed, tmp_path, function, status, megabytes):
    """The simulator's contexts and handles take no memory, so a library in front of it gives a full GPU's answer."""
    source = f"int {function}(void) {{ return {status}; }}"
    if function == "cudnnCreate":  # which ONNX Runtime looks up by name from 1.28
        source += """
            extern int strcmp(const char *, const char *);
            extern void *dlvsym(void *, const char *, const char *);
            void *dlsym(void *handle, const char *name) {
                void *(*next)(void *, const char *) = dlvsym((void *)-1, "dlsym", "GLIBC_2.2.5");
                return strcmp(name, "cudnnCreate") ? next(handle, name) : cudnnCreate;
            }"""
    failing = native.library(tmp_path / "libfull.so", source, "-O2")
    bed.with_simulator(SIM_MEGABYTES=megabytes)
    bed.variables["LD_PRELOAD"] = os.pathsep.join([str(failing), bed.variables["LD_PRELOAD"]])
    assert_occupied(bed, FULL)
    assert evaluate(bed, "result = outcome(ortkit.Session, 'model.onnx'), outcome(ortkit.require)") == [FULL, FULL]


def test_without_tensorrt_the_error_first_says_that_cuda_works_if_it_does(exclusive):
    before, while_held, without_kernels = evaluate(
        exclusive,
        """
        import onnxruntime
        def message():
            try:
                ortkit.Session("model.onnx", providers=onnxruntime.get_available_providers())
            except ortkit.DeviceError as error:
                return str(pickle.loads(pickle.dumps(error)))
        result = [message()]
        session = ortkit.Session("model.onnx", device="cuda")
        result.append(message())
        os.environ["SIM_KERNEL_ERROR"] = "209"
        result.append(message())
    """,
    )
    assert before == while_held and before.startswith('device="cuda" works') and "[tensorrt-missing]" in before
    assert "works" not in without_kernels and "[tensorrt-missing]" in without_kernels
