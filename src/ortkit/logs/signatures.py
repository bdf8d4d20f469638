"""What the messages of ONNX Runtime, CUDA, the loaders and the installers mean.

A phrase is written as it is printed. `...` skips a little, and braces hold a regular expression over the normalized
text, which has only lower-case letters, digits and dots. Where it matters how a name is spelled, or where it ends,
` ~ ` adds an expression over the text itself, from the phrase's start and with no spaces.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

Owner = Literal["anyone", "cudnn", "no other", "onnxruntime", "its import"]
"""Whose line it must be. TensorFlow and PyTorch print the loaders' and CUDA's phrases too.

cuDNN's own messages name nobody, so for those it is enough that onnxruntime is mentioned nearby.
"""
Category = Literal["import", "device", "model", "symptom", "remark", "hint"]
"""In the order of cause and effect. A symptom is a finding only if no cause shows, and a hint never is."""


class LogSignature(NamedTuple):
    category: Category
    code: str
    message: str
    phrases: tuple[str, ...]
    owner: Owner


def _all(category: Category, *rows: tuple[str, ...], owner: Owner = "anyone") -> list[LogSignature]:
    return [LogSignature(category, code, message, tuple(phrases), owner) for code, message, *phrases in rows]


# The driver API and the runtime API share these numbers.
DRIVER_STATES = {
    2: ("allocation-failed", "The GPU is out of memory."),
    34: ("driver-is-stub", "The loader finds the toolkit's stub of the driver, which is only for linking."),
    35: ("driver-too-old", "The driver is too old for this build's CUDA, or there is none."),
    46: ("cuda-init-failed", "The GPU is busy: another process has it to itself."),
    100: ("no-device", "The driver finds no GPU."),
    101: ("no-device", "No GPU has the number that was asked for."),
    802: ("driver-not-ready", "The driver is not ready: on a machine with NVSwitch it waits for Fabric Manager."),
    803: ("driver-compat-mismatch", "The driver library does not fit the kernel's driver."),
    804: ("driver-compat-mismatch", "This GPU does not allow a driver library newer than the kernel's driver."),
    999: ("cuda-init-failed", "The driver is in a bad state, as it can be after a suspend."),
}
_OTHER_CUDA_ERRORS = {
    "3": ("fork-after-cuda-init", "CUDA fails to start, as it does in a process that was forked after CUDA was used."),
    "36|222": ("driver-too-old", "The driver is too old for this build's code."),
    "98|200|209|218": ("gpu-arch-unsupported", "This build has no code that the GPU can run."),
    "304": ("cuda-init-failed", "A call that CUDA made to the operating system failed, as it can in a sandbox."),
    "90[0-8]": ("cuda-graph-error", "Something that is not allowed during the capture of a CUDA graph took place."),
}


def _cuda_failure(numbers: object, then: str = "") -> str:
    return f"CUDA failure {{(?:{numbers})(?![0-9])}}{then} ~ [^u]{{4}}"  # NCCL and TensorRT write `Cuda`


def _not_loaded(linux: str, windows: str) -> tuple[str, ...]:
    so, dll = rf"{{(?P<library>lib(?:{linux})\.so[.0-9]*)}}", rf"{{(?P<library>(?:{windows})\.dll)}}"
    return (
        f"{so}: cannot open shared object",
        f"{so} => not found{{(?!requiredby)}}",
        f"{dll} which is missing",
        f"which depends on {dll}",
        f"Failed to load {dll}",
    )


def _no_module(name: str) -> str:
    return rf"No module named 'onnxruntime ~ [\w\n]{{13,15}}?'?(?P<module>{name})(?![\w.])(?!';'onnxruntime'isnot)"


def _no_name(name: str, module: str) -> tuple[str, str]:
    name, module = rf"(?P<name>{name})", rf"(?P<module>{module})"
    return (
        rf"cannot import name {{[a-z0-9]{{1,80}}?}} from 'onnxruntime ~ [a-z\n]+'{name}'from'{module}(?![\w.])",
        rf"module 'onnxruntime{{[a-z0-9.]{{0,120}}?}}' has no attribute ~ module'{module}'hasnoattribute'{name}(?!\w)",
    )


_ALWAYS_THERE = "InferenceSession|SessionOptions|GraphOptimizationLevel|get_available_providers|get_device|_*version_*"
_ALWAYS_THERE += "|set_default_logger_severity"
_NATIVE = r"onnxruntime\.capi\.(?:_?pybind_state|onnxruntime_pybind11_state)"
_PROVIDER = "{(?:cuda|tensorrt)}ExecutionProvider"

GPU_BUSY = LogSignature("device", *DRIVER_STATES[46], (_cuda_failure(46),), "no other")
"""It shares its code with faults of the driver, but needs no repair."""

SIGNATURES = (
    *_all(
        "import",
        (
            "shadowed-module",
            "A file or folder named onnxruntime hides the installed package.",
            _no_module(r"onnxruntime\.capi"),
            "partially initialized module 'onnxruntime{(?!\\.)}",
            "'onnxruntime' is not a package",
            "from 'onnxruntime' (consider renaming",
            "from 'onnxruntime' ({[a-z0-9.]{0,200}?}onnxruntime.py)",
            "module 'onnxruntime' has no attribute...(consider renaming",
        ),
        (
            "gutted-install",
            "The package's files are gone, as after uninstalling one of two flavours, or a folder hides it.",
            *_no_name(_ALWAYS_THERE, "onnxruntime"),
            "from 'onnxruntime' (unknown location)",
            _no_module(r"onnxruntime\.capi\.\w+"),
            "{libonnxruntimeproviders(?:shared|cuda|tensorrt)\\.so}: cannot open shared object",
        ),
        (
            "package-files-mixed",
            "The package's Python files and its native module come from different releases.",
            *_no_name(r"\w+", _NATIVE),
        ),
        (
            "windows-import-dll-failed",
            "A DLL that ONNX Runtime links, most often the Visual C++ runtime, is missing or too old.",
            "while importing onnxruntime_pybind11_state",
            "Cannot load onnxruntime.capi. Error: 'DLL load failed",
        ),
        (
            "double-install",
            "Optimum takes the GPU build for overwritten by the CPU wheel.",
            "is installed, but GPU dependencies are not loaded",
        ),
        (
            "no-wheel-for-platform",
            "The index has no wheel of ONNX Runtime for this Python, system or pin.",
            "No matching distribution found for onnxruntime{(?!extensions|genai|tools)}",
            "version that satisfies the requirement onnxruntime{(?!extensions|genai|tools)}",
            "onnxruntime{(?:gpu)?[0-9.]{0,40}} {(?:has|have)} no wheels with a matching",
            "there is no version of onnxruntime",
            "onnxruntime{(?:gpu)?[0-9.]{1,20}}...can't be installed because it doesn't have a source distribution",
            "Unable to find installation candidates for onnxruntime",
            "onnxruntime{[a-z0-9.]{1,120}?}.whl is not a supported wheel",
        ),
        (
            "not-installed",
            "ONNX Runtime is not installed for the Python that ran this.",
            _no_module("onnxruntime"),
            "The onnxruntime python package is not installed",
        ),
        (
            "api-missing",
            "The script uses a name that the installed ONNX Runtime does not have.",
            *_no_name(r"\w+", r"onnxruntime(?:\.\w+)*"),
            _no_module(r"onnxruntime(?!\.capi)(?:\.\w+)+"),
        ),
    ),
    *_all(
        "import",
        (
            "numpy-abi",
            "ONNX Runtime was built for NumPy 1, and NumPy 2 is installed.",
            "_ARRAY_API not found",
            "compiled using NumPy 1.x cannot be run",
            "numpy.core.multiarray failed to import",
        ),
        (
            "executable-stack",
            "The system refuses the executable stack that this build asks for.",
            "cannot enable executable stack",
        ),
        (
            "system-libc-too-old",
            "The system's C or C++ library is older than this build needs.",
            "version `GLIBC{(?:xx)?[0-9.]{3,12}}' not found",
            "version `CXXABI_{[0-9.]{3,12}}' not found",
        ),
        owner="its import",
    ),
    *_all(
        "device",
        (
            "cpu-build-active",
            "The build that is imported has no GPU provider: it is the CPU wheel.",
            f"{_PROVIDER} is not in available provider names",
            f"Asked to use {_PROVIDER}...but the available execution providers are",
            f"Asked to use {_PROVIDER}, but `onnxruntime-gpu` package was not found",
            "CUDA execution provider is not enabled in this build",
        ),
        (
            "zlibwapi-missing",
            "This cuDNN needs zlibwapi.dll, and does not find it.",
            "zlibwapi.dll{(?:.?please|whichismissing|errorcode)}",
            "Could not locate zlibwapi",
            "Could not load library zlibwapi",
        ),
        (
            "mixed-cuda-libs",
            "NVIDIA's libraries of different installs are loaded together.",
            "{lib(?:cu|nv)[a-z]{2,30}\\.so[.0-9]*}: undefined symbol",
            "{lib(?:cu|nv)[a-z]{2,30}\\.so[.0-9]*} with link time reference",
            "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        ),
        (
            "cudnn-sublibrary-failed",
            "A part of cuDNN, or a library that it needs, can't be loaded.",
            "Invalid handle. Cannot load symbol",
            "Could not load library {(?:lib)?}cudnn",
            "Could not locate cudnn{(?!6)}",
            "Unable to load any of {libcudnn}",
            "Could not load symbol {[a-z0-9]{1,60}?from(?:cublas|cudnn)}",
            "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        ),
        (
            "no-device",
            "No device has the number that was asked for.",
            "so none has the number",
            "Invalid device ID: {[0-9]+}, must be between",
        ),
        ("no-device", "WebGPU finds no adapter that it can use.", "Failed to get a WebGPU adapter"),
        ("provider-load-failed", "The plugin does not work with this release.", "invalid ort_version_supported"),
        ("cudnn-missing", "cuDNN can't be loaded.", "cuDNN is {(?:not|un)}available"),
        owner="cudnn",
    ),
    *_all(
        "device",
        ("no-driver", "The NVIDIA driver was not found.", *_not_loaded("cuda", "nvcuda")),
        ("cudnn-missing", "cuDNN can't be loaded.", *_not_loaded("cudnn", "cudnn64[0-9]+")),
        (
            "cudnn-sublibrary-failed",
            "A part of cuDNN can't be loaded.",
            *_not_loaded("cudnn[a-z]{3,30}", "cudnn[a-z]{3,30}64[0-9]+"),
        ),
        (
            "tensorrt-missing",
            "TensorRT can't be loaded.",
            *_not_loaded("nv(?:infer|onnxparser)[a-z]*", "nv(?:infer|onnxparser)[a-z0-9]*"),
        ),
        (
            "cuda-lib-missing",
            "A CUDA library can't be loaded.",
            *_not_loaded(
                "cu(?:blaslt|blas|dart|fft|rand|sparse|pti)|nvrtc|nvjitlink",
                "(?:cu(?:blaslt|blas|dart|fft|rand)|nvrtc)64[0-9]+",
            ),
        ),
        (
            "cuda-major-mismatch",
            "A CUDA library of another major was linked or copied under the name that the build needs.",
            "version `{libcu(?!dnn)[a-z]{2,8}\\.so\\.[0-9.]+}' not found (required by",
        ),
        (
            "cudnn-major-mismatch",
            "Another major of cuDNN was linked or copied under the name that the build needs.",
            "version `{libcudnn\\.so\\.[0-9]+}' not found (required by",
        ),
        (
            "driver-too-old",
            "The driver lacks a function that this build calls.",
            "undefined symbol: {cu(?!da|blas|dnn|fft|rand|sparse)}",
        ),
        (
            "cuda-minor-too-old",
            "A CUDA library is of the right major, but older than this build needs.",
            "{providers[a-z]{3,8}\\.so}: undefined symbol: {cu(?:da|blas|dnn|fft|rand)}",
        ),
        *((*state, _cuda_failure(number)) for number, state in DRIVER_STATES.items() if number != 46),
        *((code, message, _cuda_failure(numbers)) for numbers, (code, message) in _OTHER_CUDA_ERRORS.items()),
        (
            "gpu-arch-unsupported",
            "This build has no code that the GPU can run.",
            "cudaErrorNoKernelImageForDevice",
            "_STATUS_ARCH_MISMATCH",
            "CUBLAS failure 8: the function requires an architectural feature",
            "PTX JIT compilation failed",
            "cudaErrorInvalidDeviceFunction",
            "CUDA error cudaErrorInvalidKernelImage",
        ),
        (
            "driver-too-old",
            "The driver is too old to compile this build's PTX.",
            "PTX was compiled with an unsupported toolchain",
        ),
        (
            "allocation-failed",
            "The device is out of memory.",
            "_STATUS_ALLOC_FAILED",
            "CUBLAS failure 3: the resource allocation failed",
            "CUDA error cudaErrorMemoryAllocation",
            "Failed to allocate memory for requested buffer of size ~ [^0-9]{1,60}(?P<size>[0-9]{0,25})",
            "is smaller than requested bytes of ~ [^0-9]{1,60}(?P<size>[0-9]{0,25})",
            "_DEVICE_ALLOCATION_FAILED",
        ),
        owner="no other",
    ),
    GPU_BUSY,
    *_all(
        "device",
        ("gpu-arch-unsupported", "This build has no code that the GPU can run.", "no kernel image is available"),
        ("allocation-failed", "Memory has run out.", "bad allocation", "std::bad_alloc"),
        owner="onnxruntime",
    ),
    *_all(
        "model",
        (
            "model-too-new",
            "The model was exported for a newer ONNX Runtime than this one.",
            "Unsupported model IR version",
            "is till opset",
            "Unknown model file format version",
            "for models stamped with official released onnx opset",
        ),
        (
            "providers-not-specified",
            "This release demands the `providers` argument.",
            "Since ORT 1.9, you are required",
        ),
        (
            "op-not-implemented",
            "ONNX Runtime has no kernel for an operator, at this opset and type.",
            "Could not find an implementation for {[a-z0-9.]{1,80}?}node",
            "is not a registered function/op",
        ),
        (
            "iobinding-device-mismatch",
            "A buffer is bound on a device that the session does not run on.",
            "no data transfer registered",
            "Failed to find allocator for device",
            "Can't allocate memory on the CUDA device using this package",
        ),
        (
            "iobinding-bad-buffer",
            "A bound output does not have the shape that the model produces.",
            "OrtValue shape verification failed",
            "but the computed output shape",
            "does not match the computed output shape",
        ),
        (
            "cuda-graph-error",
            "The model can't be captured as a graph.",
            "cannot use the {(?:cudagraph|graphcapture)} feature",
        ),
    ),
    *_all(
        "symptom",
        (
            "gpu-call-failed",
            "A call to the GPU failed.",
            "{(?:cuda|cublas|cudnn|cudnnfe|curand|cufft)} failure {[0-9]} ~ [^u]{4}",
        ),
        owner="no other",
    ),
    *_all("symptom", ("gpu-call-failed", "A call to the GPU failed.", "CUDA error cudaError"), owner="onnxruntime"),
    *_all(
        "symptom",
        (
            "tensorrt-missing",
            "The TensorRT provider does not load, for want of TensorRT or of a CUDA library.",
            "Please install TensorRT libraries",
        ),
        (
            "provider-load-failed",
            "The provider does not load, and this log does not say which library is at fault.",
            "LoadLibrary failed with error",
            "Failed to create {[a-z]{3,12}}ExecutionProvider",
            "CUDA_PATH is set but CUDA wasn't able to be loaded",
            "Failed to load library {[a-z0-9.]{0,200}?libonnxruntimeproviders}",
            "Error loading {[a-z0-9.]{0,200}?onnxruntimeproviders}",
            "Failed to load shared library{(?=.{0,40}onnxruntime)}",
        ),
    ),
    *_all(
        "remark",
        (
            "partial-cpu-placement",
            "Some of the model's nodes run on the CPU.",
            "Memcpy nodes are added",
            "nodes were not assigned to the preferred execution providers",
            "nodes that are assigned to the default CPU EP",
        ),
        ("conv-algo-slow", "cuDNN runs a convolution with its slowest algorithm.", "running in Fallback mode"),
    ),
    *_all(
        "hint",
        (
            "absent",
            "",
            "{(?P<library>lib(?:cu|nv)[a-z]{2,30}\\.so[.0-9]*)}: cannot open shared object",
            "{(?P<library>cu[a-z]{2,8}64[0-9]+\\.dll)} which is missing",
        ),
        (
            "named",
            "",
            "libcu{(?P<library>(?:blas|blaslt|dart|dnn)\\.so\\.(?:1[0-9]|[7-9]))}",
            "{(?P<library>cu(?:blas|blaslt|dart|dnn)64[0-9]{1,3})}.dll",
        ),
        ("requires", "", "Require cuDNN {(?P<cudnn>[0-9]+)}.* and CUDA {(?P<cuda>[0-9]+)}"),
        (
            "toolkit",
            "",
            "Cuda compilation tools, release {(?P<cuda>[0-9]{2})}",
            "Computing Toolkit\\CUDA\\v{(?P<cuda>[0-9]{2})}",
            "/usr/local/cuda-{(?P<cuda>[0-9]{2})\\.}",
        ),
        ("cudnn", "", "#define CUDNN_MAJOR {(?P<cudnn>[0-9])}"),
        ("driver", "", "Driver Version: {(?P<version>[0-9]{3}\\.[0-9.]{2,6})}"),
        (
            "no driver",
            "",
            "NVIDIA Driver was not detected",
            "nvidia-smi: {(?:command)?}not found",
            "couldn't communicate with the NVIDIA driver",
            "Found no NVIDIA driver",
        ),
        (
            "old gpu",
            "",
            "GeForce GTX {(?P<name>(?:10|9)[5-8]0)}",
            "Tesla {(?P<name>v100|p100|p40?|m[46]0)}",
            "Quadro {(?P<name>[pm][0-9]{3,4}|g[pv]100)}",
            "NVIDIA TITAN {(?P<name>[vx])}",
        ),
        ("cudnn execution", "", "CUDNN_STATUS_EXECUTION_FAILED", "CUDNN_BACKEND_API_FAILED"),
        ("out of memory", "", "CUDA error: out of memory"),
        ("library start", "", "expr=cublasCreate", "expr=cublasLtCreate", "expr=cudnnCreate"),
        ("build", "", "ci_build/build.py", "onnxruntime_test_all", "onnxruntime_provider_test", "./build.sh"),
        ("calibration", "", "calibrat", "quantiz"),
        ("onnx", "", "onnx"),
        ("other framework", "", "transformers", "torch", "llama", "gguf", "tensorflow"),
        ("no network", "", "failure in name resolution", "Failed to establish a new connection", "Could not fetch URL"),
        ("its files", "", "onnxruntime/{(?:init|capipybindstate)}.py"),
        ("installed files", "", "-packages/onnxruntime/"),
    ),
)
