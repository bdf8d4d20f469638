"""The rules for a GPU that is occupied, or that has no code to run, on the errors that ONNX Runtime gives there."""

import pytest

import ortkit
from ortkit.catalog.providers import DEVICES
from ortkit.cli import render
from ortkit.diagnosis import plan_repair, report_for
from ortkit.records.machine import Gpu
from ortkit.records.plans import Request
from ortkit.runtime import failures, loading
from support.recorded import SOUND, edited


def failed_call(failure, call):
    return f"RuntimeError: cuda_call.cc:121 onnxruntime::CudaCall {failure} ; GPU=0 ; hostname=h ; expr={call}(&x);"


def failed_kernel(error):
    return f"Non-zero status code returned while running Mul node. Name:'mul' Status Message: CUDA error {error}"


BUSY = failed_call("CUDA failure 46: CUDA-capable device(s) is/are busy or unavailable", "cudaSetDevice")
FULL = [
    failed_call("CUDA failure 2: out of memory", "cudaSetDevice"),
    failed_call("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED", "cublasCreate"),
    failed_call("CUBLAS failure 3: the resource allocation failed", "cublasCreate"),
    failed_call("CUDNN failure 2: CUDNN_STATUS_ALLOC_FAILED", "cudnnCreate"),
    failed_call("CUDNN failure 4004: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "cudnnCreate"),
    failed_kernel("cudaErrorMemoryAllocation:out of memory"),
    "bfc_arena.cc:359 BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 1792",
]
FULL_OR_NOT = [
    failed_call("CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED", "cublasCreate"),
    failed_call("CUBLAS failure 1: the library was not initialized", "cublasCreate"),
    failed_call("CUDNN failure 4: CUDNN_STATUS_INTERNAL_ERROR", "cudnnCreate"),
    failed_call("CUDNN failure 1001: CUDNN_STATUS_NOT_INITIALIZED", "cudnnCreate"),
]
NO_CODE = failed_kernel("cudaErrorNoKernelImageForDevice:no kernel image is available for execution on the device")
NEW_PTX = failed_kernel("cudaErrorUnsupportedPtxVersion:the provided PTX was compiled with an unsupported toolchain.")
OCCUPIED = [(BUSY, "cuda-init-failed"), *((error, "allocation-failed") for error in FULL)]


def stopped(error, stage="session", **probe):
    answer = {"status": 0, "gpus": (Gpu("NVIDIA L4", "8.9"),)}
    return edited(driver={"answer": answer}, probe={"stage": stage, "error": error, "log": "", **probe})


def outcome(facts):
    report = report_for(facts)
    return report.verdict, [finding.code for finding in report.findings]


@pytest.mark.parametrize(("error", "code"), OCCUPIED)
@pytest.mark.parametrize("stage", ["session", "run"])
def test_an_occupied_gpu_needs_no_repair_and_no_reboot(stage, error, code):
    facts = stopped(error, stage)
    assert outcome(facts) == ("no-gpu", [code])
    text = render.terminal(report_for(facts), facts, verbose=False, colour=False)
    assert "the GPU is occupied" in text and text.endswith("nvidia-smi") and "reboot" not in text.lower()
    assert not plan_repair(facts, Request()).is_needed
    assert outcome(edited(facts, assumed_driver="580")) == ("ready", [])


@pytest.mark.parametrize(("error", "code"), OCCUPIED)
def test_a_log_of_an_occupied_gpu_gets_the_same_cause(error, code):
    (cause,) = ortkit.explain(error)
    assert (cause.code, cause.remedy) == (code, "nvidia-smi")
    assert "reboot" not in str(cause).lower()


@pytest.mark.parametrize("error", FULL_OR_NOT)
def test_the_free_memory_decides_why_a_library_did_not_start(error):
    assert outcome(stopped(error, free_megabytes=40)) == ("no-gpu", ["allocation-failed"])
    assert outcome(stopped(error, free_megabytes=20_000)) == ("broken", ["gpu-call-failed"])
    assert outcome(stopped(error)) == ("broken", ["gpu-call-failed"])
    assert "a GPU that is full" in str(ortkit.explain(error)[0])


def test_little_free_memory_excuses_no_other_failure():
    assert outcome(stopped(NO_CODE, "run", free_megabytes=40)) == ("broken", ["gpu-arch-unsupported"])
    illegal = failed_call("CUDA failure 700: an illegal memory access was encountered", "cudaStreamSynchronize")
    assert outcome(stopped(illegal, "run", free_megabytes=40)) == ("broken", ["gpu-call-failed"])


def test_a_probe_that_dies_of_an_occupied_gpu_blames_no_package():
    facts = stopped("was killed by SIGABRT", ending="crashed", log=f"terminate called: what(): {BUSY}")
    assert outcome(facts) == ("no-gpu", ["cuda-init-failed"])


@pytest.mark.parametrize(
    ("status", "code", "word"),
    [(2, "allocation-failed", "nvidia-smi"), (46, "cuda-init-failed", "nvidia-smi"), (999, "cuda-init-failed", "uvm")],
)
def test_only_a_driver_in_a_bad_state_is_to_be_reloaded(status, code, word):
    error = failed_call(f"CUDA failure {status}: a text", "cudaSetDevice")
    facts = edited(driver={"answer": {"status": status}}, probe={"error": error})
    assert outcome(facts) == ("no-gpu", [code])
    assert word in report_for(facts).findings[0].remedy


def test_an_occupied_gpu_hides_no_error_of_the_environment():
    no_cudnn = {
        "copies": tuple(copy for copy in SOUND.copies if "cudnn" not in copy.soname),
        "lookups": tuple(
            lookup._replace(attempts=(), stage="first use") if lookup.soname == "libcudnn.so.9" else lookup
            for lookup in SOUND.lookups
        ),
    }
    assert outcome(edited(stopped(BUSY), **no_cudnn)) == ("broken", ["cudnn-missing"])


def test_a_cudnn_for_another_cuda_is_blamed_only_if_the_gpu_is_not():
    copies = tuple(copy._replace(cuda_major=13) if "cudnn" in copy.soname else copy for copy in SOUND.copies)
    assert outcome(edited(stopped(FULL_OR_NOT[-1]), copies=copies)) == ("broken", ["mixed-cuda-libs"])
    assert outcome(edited(stopped(BUSY), copies=copies)) == ("no-gpu", ["cuda-init-failed"])
    assert outcome(edited(stopped(NO_CODE, "run"), copies=copies)) == ("broken", ["gpu-arch-unsupported"])
    no_such = stopped("Invalid device ID: 9, must be between 0 (inclusive) and 1 (exclusive).")
    assert outcome(edited(no_such, copies=copies, device_id=9)) == ("no-gpu", ["no-device"])


@pytest.mark.parametrize(
    ("error", "code", "advice"),
    [(NO_CODE, "gpu-arch-unsupported", "To install onnxruntime-gpu"), (NEW_PTX, "driver-too-old", "driver")],
)
def test_a_kernel_that_cannot_be_launched_is_an_error(error, code, advice):
    facts = stopped(error, "run")
    assert outcome(facts) == ("broken", [code])
    cause = report_for(facts).findings[0]
    assert advice in cause.advice and "1.23.2" not in cause.advice and "NVIDIA L4" in str(cause)
    assert outcome(edited(facts, assumed_gpus=(Gpu("T4", "7.5"),))) == ("ready", [])


@pytest.mark.parametrize(
    "probe", [stopped("", "passed"), stopped(BUSY), stopped(FULL[0])], ids=["free", "held", "full"]
)
@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("Fail: Node (n) has input size 3 not in range [min=2, max=2]", None),
        (failed_call("CUDA failure 2: out of memory", "cudaMalloc"), None),
        (FULL[-1], None),
        (failed_call("CUDA failure 1: invalid argument", "cudaMemcpy"), None),
        (BUSY, "cuda-init-failed"),
        (FULL[0], "allocation-failed"),
        (FULL[2], "allocation-failed"),
    ],
)
def test_the_error_of_a_session_and_not_the_child_s_says_whose_fault_it_is(monkeypatch, probe, error, code):
    monkeypatch.setattr(failures, "gather", lambda *arguments: probe)
    explained = failures.explain(SOUND.interpreter, DEVICES["cuda"], (), error, is_device_fault=False)
    assert (explained and [finding.code for finding in explained.findings]) == (code and [code])


def test_a_run_that_lacks_the_drivers_ptx_compiler_is_diagnosed(monkeypatch):
    error = RuntimeError(failed_kernel("cudaErrorJitCompilerNotFound:PTX JIT compiler library not found"))
    diagnosed = []
    monkeypatch.setattr(failures, "blame_environment", lambda *arguments: diagnosed.append(arguments[-1]))
    with pytest.raises(RuntimeError):
        loading.fail_at_run(DEVICES["cuda"], error)
    assert diagnosed == [error]
