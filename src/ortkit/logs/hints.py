"""Phrases that are no finding themselves, but change the meaning of the messages around them."""

from __future__ import annotations

from ortkit.logs.phrases import LogSignature

HINTS: list[LogSignature] = []


def _hint(*phrases: str) -> LogSignature:
    HINTS.append(LogSignature("hint", "", "", phrases, "anyone"))
    return HINTS[-1]


ABSENT_LIBRARY = _hint(
    "{(?P<library>lib(?:cu|nv)[a-z]{2,30}\\.so[.0-9]*)}: cannot open shared object",
    "{(?P<library>cu[a-z]{2,8}64[0-9]+\\.dll)} which is missing",
)
NAMED_LIBRARY = _hint(
    "libcu{(?P<library>(?:blas|blaslt|dart|dnn)\\.so\\.(?:1[0-9]|[7-9]))}",
    "{(?P<library>cu(?:blas|blaslt|dart|dnn)64[0-9]{1,3})}.dll",
)
REQUIRED_MAJORS = _hint("Require cuDNN {(?P<cudnn>[0-9]+)}.* and CUDA {(?P<cuda>[0-9]+)}")
TOOLKIT_VERSION = _hint(
    "Cuda compilation tools, release {(?P<cuda>[0-9]{2})}",
    "Computing Toolkit\\CUDA\\v{(?P<cuda>[0-9]{2})}",
    "/usr/local/cuda-{(?P<cuda>[0-9]{2})\\.}",
)
CUDNN_VERSION = _hint("#define CUDNN_MAJOR {(?P<cudnn>[0-9])}")
DRIVER_VERSION = _hint("Driver Version: {(?P<version>[0-9]{3}\\.[0-9.]{2,6})}")
NO_DRIVER = _hint(
    "NVIDIA Driver was not detected",
    "nvidia-smi: {(?:command)?}not found",
    "couldn't communicate with the NVIDIA driver",
    "Found no NVIDIA driver",
)
OLD_GPU = _hint(
    "GeForce GTX {(?P<name>(?:10|9)[5-8]0)}",
    "Tesla {(?P<name>v100|p100|p40?|m[46]0)}",
    "Quadro {(?P<name>[pm][0-9]{3,4}|g[pv]100)}",
    "NVIDIA TITAN {(?P<name>[vx])}",
)
CUDNN_EXECUTION_FAILED = _hint("CUDNN_STATUS_EXECUTION_FAILED", "CUDNN_BACKEND_API_FAILED")
OUT_OF_MEMORY = _hint("CUDA error: out of memory")
LIBRARY_START = _hint("expr=cublasCreate", "expr=cublasLtCreate", "expr=cudnnCreate")
SOURCE_BUILD = _hint("ci_build/build.py", "onnxruntime_test_all", "onnxruntime_provider_test", "./build.sh")
CALIBRATION = _hint("calibrat", "quantiz")
ONNX = _hint("onnx")
OTHER_FRAMEWORK = _hint("transformers", "torch", "llama", "gguf", "tensorflow")
NO_NETWORK = _hint("failure in name resolution", "Failed to establish a new connection", "Could not fetch URL")
PACKAGE_FILES = _hint("onnxruntime/{(?:init|capipybindstate)}.py")
INSTALLED_FILES = _hint("-packages/onnxruntime/")
