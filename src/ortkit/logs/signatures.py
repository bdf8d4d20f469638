"""What the messages of ONNX Runtime, CUDA, the loaders and the installers mean. `phrases` has the notation."""

from __future__ import annotations

from ortkit.catalog import codes
from ortkit.logs.phrases import signatures
from ortkit.vendors.nvidia.logs.signatures import CUDA_SIGNATURES, CUDNN_SIGNATURES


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

SIGNATURES = (
    *signatures(
        "import",
        (
            codes.SHADOWED_MODULE,
            "A file or folder named onnxruntime hides the installed package.",
            _no_module(r"onnxruntime\.capi"),
            "partially initialized module 'onnxruntime{(?!\\.)}",
            "'onnxruntime' is not a package",
            "from 'onnxruntime' (consider renaming",
            "from 'onnxruntime' ({[a-z0-9.]{0,200}?}onnxruntime.py)",
            "module 'onnxruntime' has no attribute...(consider renaming",
        ),
        (
            codes.GUTTED_INSTALL,
            "The package's files are gone, as after uninstalling one of two flavours, or a folder hides it.",
            *_no_name(_ALWAYS_THERE, "onnxruntime"),
            "from 'onnxruntime' (unknown location)",
            _no_module(r"onnxruntime\.capi\.\w+"),
            "{libonnxruntimeproviders(?:shared|cuda|tensorrt)\\.so}: cannot open shared object",
        ),
        (
            codes.PACKAGE_FILES_MIXED,
            "The package's Python files and its native module come from different releases.",
            *_no_name(r"\w+", _NATIVE),
        ),
        (
            codes.WINDOWS_IMPORT_DLL_FAILED,
            "A DLL that ONNX Runtime links, most often the Visual C++ runtime, is missing or too old.",
            "while importing onnxruntime_pybind11_state",
            "Cannot load onnxruntime.capi. Error: 'DLL load failed",
        ),
        (
            codes.DOUBLE_INSTALL,
            "Optimum takes the GPU build for overwritten by the CPU wheel.",
            "is installed, but GPU dependencies are not loaded",
        ),
        (
            codes.NO_WHEEL_FOR_PLATFORM,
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
            codes.NOT_INSTALLED,
            "ONNX Runtime is not installed for the Python that ran this.",
            _no_module("onnxruntime"),
            "The onnxruntime python package is not installed",
        ),
        (
            codes.API_MISSING,
            "The script uses a name that the installed ONNX Runtime does not have.",
            *_no_name(r"\w+", r"onnxruntime(?:\.\w+)*"),
            _no_module(r"onnxruntime(?!\.capi)(?:\.\w+)+"),
        ),
    ),
    *signatures(
        "import",
        (
            codes.NUMPY_ABI,
            "ONNX Runtime was built for NumPy 1, and NumPy 2 is installed.",
            "_ARRAY_API not found",
            "compiled using NumPy 1.x cannot be run",
            "numpy.core.multiarray failed to import",
        ),
        (
            codes.EXECUTABLE_STACK,
            "The system refuses the executable stack that this build asks for.",
            "cannot enable executable stack",
        ),
        (
            codes.SYSTEM_LIBC_TOO_OLD,
            "The system's C or C++ library is older than this build needs.",
            "version `GLIBC{(?:xx)?[0-9.]{3,12}}' not found",
            "version `CXXABI_{[0-9.]{3,12}}' not found",
        ),
        owner="its import",
    ),
    *signatures(
        "device",
        (
            codes.CPU_BUILD_ACTIVE,
            "The build that is imported has no GPU provider: it is the CPU wheel.",
            f"{_PROVIDER} is not in available provider names",
            f"Asked to use {_PROVIDER}...but the available execution providers are",
            f"Asked to use {_PROVIDER}, but `onnxruntime-gpu` package was not found",
            "CUDA execution provider is not enabled in this build",
        ),
        owner="cudnn",
    ),
    *CUDNN_SIGNATURES,
    *signatures(
        "device",
        (
            codes.NO_DEVICE,
            "No device has the number that was asked for.",
            "so none has the number",
            "Invalid device ID: {[0-9]+}, must be between",
        ),
        (codes.NO_DEVICE, "WebGPU finds no adapter that it can use.", "Failed to get a WebGPU adapter"),
        (codes.PROVIDER_LOAD_FAILED, "The plugin does not work with this release.", "invalid ort_version_supported"),
        (codes.CUDNN_MISSING, "cuDNN can't be loaded.", "cuDNN is {(?:not|un)}available"),
        owner="cudnn",
    ),
    *CUDA_SIGNATURES,
    *signatures(
        "device",
        (codes.GPU_ARCH_UNSUPPORTED, "This build has no code that the GPU can run.", "no kernel image is available"),
        (codes.ALLOCATION_FAILED, "Memory has run out.", "bad allocation", "std::bad_alloc"),
        owner="onnxruntime",
    ),
    *signatures(
        "model",
        (
            codes.MODEL_TOO_NEW,
            "The model was exported for a newer ONNX Runtime than this one.",
            "Unsupported model IR version",
            "is till opset",
            "Unknown model file format version",
            "for models stamped with official released onnx opset",
        ),
        (
            codes.PROVIDERS_NOT_SPECIFIED,
            "This release demands the `providers` argument.",
            "Since ORT 1.9, you are required",
        ),
        (
            codes.OP_NOT_IMPLEMENTED,
            "ONNX Runtime has no kernel for an operator, at this opset and type.",
            "Could not find an implementation for {[a-z0-9.]{1,80}?}node",
            "is not a registered function/op",
        ),
        (
            codes.IOBINDING_DEVICE_MISMATCH,
            "A buffer is bound on a device that the session does not run on.",
            "no data transfer registered",
            "Failed to find allocator for device",
            "Can't allocate memory on the CUDA device using this package",
        ),
        (
            codes.IOBINDING_BAD_BUFFER,
            "A bound output does not have the shape that the model produces.",
            "OrtValue shape verification failed",
            "but the computed output shape",
            "does not match the computed output shape",
        ),
        (
            codes.CUDA_GRAPH_ERROR,
            "The model can't be captured as a graph.",
            "cannot use the {(?:cudagraph|graphcapture)} feature",
        ),
    ),
    *signatures(
        "symptom",
        (
            codes.GPU_CALL_FAILED,
            "A call to the GPU failed.",
            "{(?:cuda|cublas|cudnn|cudnnfe|curand|cufft)} failure {[0-9]} ~ [^u]{4}",
        ),
        owner="no other",
    ),
    *signatures(
        "symptom", (codes.GPU_CALL_FAILED, "A call to the GPU failed.", "CUDA error cudaError"), owner="onnxruntime"
    ),
    *signatures(
        "symptom",
        (
            codes.TENSORRT_MISSING,
            "The TensorRT provider does not load, for want of TensorRT or of a CUDA library.",
            "Please install TensorRT libraries",
        ),
        (
            codes.PROVIDER_LOAD_FAILED,
            "The provider does not load, and this log does not say which library is at fault.",
            "LoadLibrary failed with error",
            "Failed to create {[a-z]{3,12}}ExecutionProvider",
            "CUDA_PATH is set but CUDA wasn't able to be loaded",
            "Failed to load library {[a-z0-9.]{0,200}?libonnxruntimeproviders}",
            "Error loading {[a-z0-9.]{0,200}?onnxruntimeproviders}",
            "Failed to load shared library{(?=.{0,40}onnxruntime)}",
        ),
    ),
    *signatures(
        "remark",
        (
            codes.PARTIAL_CPU_PLACEMENT,
            "Some of the model's nodes run on the CPU.",
            "Memcpy nodes are added",
            "nodes were not assigned to the preferred execution providers",
            "nodes that are assigned to the default CPU EP",
        ),
        (codes.CONV_ALGO_SLOW, "cuDNN runs a convolution with its slowest algorithm.", "running in Fallback mode"),
    ),
)
