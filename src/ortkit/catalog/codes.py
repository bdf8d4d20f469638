"""Every kind of finding. `tools/findings_page.py` makes the manual's page from this table."""

from functools import partial

from ortkit.records.problems import Action, FindingKind

_package = partial(FindingKind, "Packages")
NOT_INSTALLED = _package(
    "not-installed",
    "ONNX Runtime, or NumPy, is not installed for this interpreter.",
    "If it was installed for another Python, use that one. To install the release that fits, in that environment, run:",
    "ortkit fix",
    caused_by=("no-wheel-for-platform", "shadowed-module"),
)
CPU_BUILD_ACTIVE = _package(
    "cpu-build-active",
    "The build that is imported has no such GPU provider.",
    "To replace it with the GPU build, and keep it from coming back, in that environment, run:",
    "ortkit fix",
    caused_by=("double-install",),
)
PROVIDER_UNAVAILABLE = _package("provider-unavailable", "The provider needs a plugin or another flavour.")
DOUBLE_INSTALL = _package(
    "double-install",
    "Two flavours share the `onnxruntime` folder, where the last one installed wins. A warning if "
    "that is the right one.",
    "To keep only the GPU build, and keep the CPU wheel from coming back, in that environment, run:",
    "ortkit fix",
)
GUTTED_INSTALL = _package(
    "gutted-install",
    "A package is listed, but its files are missing or cut short. Uninstalling one of two flavours, "
    "or of two cuDNN wheels, does this.",
    "To install it whole again, in that environment, run:",
    "ortkit fix",
    caused_by=("shadowed-module",),
)
PACKAGE_FILES_MIXED = _package(
    "package-files-mixed",
    "Files of the package were replaced by those of another release.",
    "To install one release whole, in that environment, run:",
    "ortkit fix",
    caused_by=("cuda-lib-missing", "cudnn-missing"),
    follows_failed_import=True,
)
SHADOWED_MODULE = _package(
    "shadowed-module",
    "A script, a source folder or another install comes first on `sys.path`.",
    "Rename that file or folder, or start Python elsewhere. To see which it is, run in the same folder:",
)
NUMPY_ABI = _package(
    "numpy-abi",
    "The build is for NumPy 1, and NumPy 2 is installed.",
    "Releases from 1.19 work with NumPy 2; older ones need numpy<2. To make the smaller change, in "
    "that environment, run:",
    "ortkit fix",
    stops_import=True,
)
SYSTEM_LIBC_TOO_OLD = _package(
    "system-libc-too-old",
    "The C or C++ library that is found lacks a symbol version.",
    "It takes a newer libstdc++ or system, or an older release. To see which would do, in that environment, run:",
    action=Action.LEAVE_THIS_RELEASE,
    stops_import=True,
)
SYSTEM_LIB_MISSING = _package("system-lib-missing", "A library that is not NVIDIA's can't be found.")
EXECUTABLE_STACK = _package(
    "executable-stack",
    "The build asks for an executable stack, which glibc refuses from 2.41.",
    "glibc refuses that from 2.41, and releases after 1.16 do not ask for it. To move to one, in "
    "that environment, run:",
    "ortkit fix",
    action=Action.LEAVE_THIS_RELEASE,
    stops_import=True,
)
NO_WHEEL_FOR_PLATFORM = _package(
    "no-wheel-for-platform",
    "onnxruntime-gpu has no wheel for this Python, processor or C library.",
    "Use another Python or a looser pin, and check that pip's index carries it. To see what fits, run:",
    "ortkit plan",
)
WRONG_PLATFORM_BUILD = _package("wrong-platform-build", "The installed files are for another Python or processor.")
CPU_WHEEL_REQUIRED = _package(
    "cpu-wheel-required",
    "A package requires the CPU wheel by name, so its next update would install that over the GPU one.",
    action=Action.KEEP_CPU_WHEEL_OUT,
    severity="info",
)
STALE_GUARD = _package(
    "stale-guard",
    "What `fix` added to keep the CPU wheel out is for another release, or the environment was moved.",
    action=Action.KEEP_CPU_WHEEL_OUT,
    severity="warning",
)
UNFINISHED_FIX = _package("unfinished-fix", "A run of `fix` was killed while it moved files.")
WINDOWS_IMPORT_DLL_FAILED = _package(
    "windows-import-dll-failed",
    "A DLL that the import needs is missing, or the Visual C++ runtime that is found first is too old.",
    "Install the current runtime, and import onnxruntime before PyQt and the like. To look for an old copy, run:",
    action=Action.INSTALL_VISUAL_CPP,
    stops_import=True,
)
IMPORT_FAILED = _package(
    "import-failed", "Importing ONNX Runtime or NumPy fails for another reason, which the evidence quotes."
)
API_MISSING = _package(
    "api-missing",
    "A script uses a name that the installed release does not have.",
    "Use a release that has the name, or the script's version for your release. To check a script, run:",
    "ortkit doctor SCRIPT",
    caused_by=("shadowed-module", "gutted-install", "package-files-mixed"),
    follows_failed_import=True,
)

_library = partial(FindingKind, "Libraries")
CUDA_LIB_MISSING = _library(
    "cuda-lib-missing",
    "No usable copy of a CUDA library exists. A warning for cuFFT and NVRTC where they are opened on first use.",
    "It is not installed, or not where the loader looks. To cure either, in that environment, run:",
    "ortkit fix",
    caused_by=("cudnn-sublibrary-failed",),
)
CUDA_MAJOR_MISMATCH = _library(
    "cuda-major-mismatch",
    "A CUDA library is missing, but cuBLAS of another CUDA major is there, or was linked under the wanted name.",
    "Use a release for the CUDA that is there, or add the other. To make the smaller change, in that environment, run:",
    "ortkit fix",
)
CUDA_MINOR_TOO_OLD = _library(
    "cuda-minor-too-old",
    "The library has the right major, but lacks a symbol.",
    "To get newer CUDA libraries, in that environment, run:",
    "ortkit fix",
)
CUDNN_MISSING = _library(
    "cudnn-missing",
    "There is no usable cuDNN.",
    "It is not installed, or is in a pip folder that the loader ignores. To cure either, in that environment, run:",
    "ortkit fix",
)
CUDNN_MAJOR_MISMATCH = _library(
    "cudnn-major-mismatch",
    "There is only another major of cuDNN.",
    "Use a release for the cuDNN that is there, or add the other. To choose without breaking PyTorch, "
    "in that environment, run:",
    "ortkit fix",
)
CUDNN_SUBLIBRARY_FAILED = _library(
    "cudnn-sublibrary-failed",
    "A part of cuDNN that a convolution needs is missing or damaged.",
    "It takes one whole cuDNN, for this CUDA, on the loader's path. To get that, in that environment, run:",
    "ortkit fix",
    caused_by=("zlibwapi-missing", "mixed-cuda-libs"),
)
ZLIBWAPI_MISSING = _library(
    "zlibwapi-missing",
    "cuDNN 8.3 to 8.9.3 on Windows does not find the 64-bit `zlibwapi.dll`.",
    "Put the 64-bit zlibwapi.dll on PATH or, for a cuDNN that does without, in that environment, run:",
    "ortkit fix",
)
MIXED_CUDA_LIBS = _library(
    "mixed-cuda-libs",
    "Libraries of different builds would be loaded together, such as a cuDNN for CUDA 12 with CUDA 13.",
    "To have one set loaded, in that environment, run:",
    "ortkit fix",
)
LIBS_NOT_ON_PATH = _library(
    "libs-not-on-path",
    "A whole set exists, but the loader does not look there.",
    "To have it found with no variable set, in that environment, run:",
    "ortkit fix",
)
TENSORRT_MISSING = _library(
    "tensorrt-missing",
    "There is no TensorRT of the major that the build needs.",
    "If you do not need TensorRT, ask only for CUDAExecutionProvider. To install it, run:",
    "ortkit fix --provider tensorrt",
)

_machine = partial(FindingKind, "Driver and GPU")
NO_DRIVER = _machine(
    "no-driver",
    "`libcuda.so.1` or `nvcuda.dll` is not found, as in a container started without the GPU.",
    "Install NVIDIA's driver, or start the container with --gpus all. To see which it is, run there:",
    action=Action.GET_GPU,
    severity="warning",
    is_machine_fault=True,
    means_no_gpu=True,
)
DRIVER_IS_STUB = _machine(
    "driver-is-stub",
    "The toolkit's stub is found as the driver. An error if it hides a real one.",
    "Take the toolkit's stubs folder off LD_LIBRARY_PATH. For the command, run there:",
    action=Action.INSTALL_DRIVER,
    severity="warning",
    is_machine_fault=True,
)
DRIVER_TOO_OLD = _machine(
    "driver-too-old",
    "The driver predates the build's CUDA, or can't compile its PTX. An error if the versions or "
    "a failed kernel show it.",
    "If nvidia-smi shows a GPU, update the driver or take a release for an older CUDA. To see which, run there:",
    action=Action.INSTALL_DRIVER,
    caused_by=("no-driver",),
    is_machine_fault=True,
    means_no_gpu=True,
    stops_kernels=True,
)
DRIVER_COMPAT_MISMATCH = _machine(
    "driver-compat-mismatch",
    "The driver library and the kernel module disagree. An error if a fitting library is hidden.",
    "Update the host's driver and reboot, or take cuda-compat off the loader's path. To see which, run there:",
    action=Action.INSTALL_DRIVER,
    severity="warning",
    is_machine_fault=True,
)
DRIVER_NOT_READY = _machine(
    "driver-not-ready",
    "The driver waits for Fabric Manager.",
    "Install Fabric Manager in exactly the driver's version. To start it, run:",
    "sudo systemctl restart nvidia-fabricmanager",
    action=Action.START_FABRIC_MANAGER,
    severity="warning",
    is_machine_fault=True,
)
CUDA_INIT_FAILED = _machine(
    "cuda-init-failed",
    "Another process has the GPU to itself, or the driver fails to start for another reason.",
    "Reload nvidia_uvm, or reboot. To check the driver, run there:",
    action=Action.RESET_DRIVER,
    severity="warning",
    is_machine_fault=True,
)
NO_DEVICE = _machine(
    "no-device",
    "The driver sees no GPU, or none of that number.",
    "Check the container's GPU flags, CUDA_VISIBLE_DEVICES and device_id. To see what the driver sees, run there:",
    action=Action.GET_GPU,
    severity="warning",
    is_machine_fault=True,
    means_no_gpu=True,
)
GPU_ARCH_UNSUPPORTED = _machine(
    "gpu-arch-unsupported",
    "The build has no code that runs on the GPU. A warning if only another GPU is affected.",
    "To move to a release that has code for this GPU, in that environment, run:",
    "ortkit fix",
    action=Action.LEAVE_THIS_RELEASE,
    stops_kernels=True,
)
CUDNN_DROPPED_GPU = _machine(
    "cudnn-dropped-gpu",
    "This cuDNN no longer supports the GPU. From 9.11 it needs compute capability 7.5.",
    "To go back to cuDNN 9.10, in that environment, run:",
    "ortkit fix",
)
FORK_AFTER_CUDA_INIT = _machine(
    "fork-after-cuda-init",
    "CUDA was used before a fork, so the child can't use it.",
    "Start workers with spawn, or make the session only in the child. If nothing forked, run there:",
)

_running = partial(FindingKind, "Running")
PROBE_CRASHED = _running("probe-crashed", "The doctor's child process died.")
PROBE_HUNG = _running("probe-hung", "The doctor's child process ran into its time limit.")
PROVIDER_LOAD_FAILED = _running(
    "provider-load-failed",
    "The provider does not start, for a reason that the evidence quotes or that the log does not give.",
    "Most often CUDA or cuDNN is missing, or of another major. To name the library, run in that environment:",
)
ALLOCATION_FAILED = _running(
    "allocation-failed",
    "The device is out of memory. To the doctor this is a warning, which makes the verdict `no-gpu`.",
    "Use smaller batches or fewer sessions at once, or raise gpu_mem_limit. To see what holds memory, run:",
    "nvidia-smi",
    action=Action.FREE_GPU_MEMORY,
    severity="warning",
    is_machine_fault=True,
)
GPU_CALL_FAILED = _running(
    "gpu-call-failed",
    "The provider starts, but a call to the GPU fails.",
    "The first failure is the one to read. To rule the environment out, run there:",
    action=Action.REPORT_BUG,
)
WRONG_RESULT = _running(
    "wrong-result",
    "The test model's result differs from the CPU's by more than 1% of its largest value.",
    action=Action.REPORT_BUG,
)

_model = partial(FindingKind, "The model and the script")
MODEL_TOO_NEW = _model(
    "model-too-new",
    "The model's IR version or opset is newer than the installed release.",
    "Export with a lower opset or IR version, or upgrade. To see the newest release that fits, run:",
    "ortkit plan --python-version X.Y",
)
OP_NOT_IMPLEMENTED = _model(
    "op-not-implemented",
    "There is no kernel for an operator at that opset and type.",
    "Change that node's type or the opset; ConvInteger takes uint8 weights. To see the installed release, run:",
    "ortkit doctor --verbose",
)
PROVIDERS_NOT_SPECIFIED = _model(
    "providers-not-specified",
    "A session is made with no `providers`. A GPU build then raises, or runs on the CPU.",
    "Pass providers=['CUDAExecutionProvider'], or use ortkit.Session. To find such calls, run:",
    "ortkit doctor SCRIPT",
    severity="warning",
)
PARTIAL_CPU_PLACEMENT = _model(
    "partial-cpu-placement",
    "Some nodes run on the CPU. A warning: for operators on shapes, that is as it should be.",
    "That is harmless for operators on shapes. `ortkit check MODEL` tells those from compute. To "
    "check the environment, run:",
    severity="warning",
)
CONV_ALGO_SLOW = _model(
    "conv-algo-slow",
    "cuDNN has fallen back to its slowest convolution. A warning.",
    "Set the provider's option cudnn_conv_algo_search to HEURISTIC or EXHAUSTIVE. To check the rest, run:",
    severity="warning",
)
IOBINDING_DEVICE_MISMATCH = _model(
    "iobinding-device-mismatch",
    "A buffer is bound on a device that the session does not run on.",
    "Most often the session has fallen back to the CPU. To see why, run in that environment:",
)
IOBINDING_BAD_BUFFER = _model(
    "iobinding-bad-buffer",
    "A bound output has another shape than the model produces.",
    "Bind the output again for each shape, or let ortkit.Session(...).bind() own it. To check the rest, run:",
)
CUDA_GRAPH_ERROR = _model(
    "cuda-graph-error",
    "The capture of a CUDA graph is impossible, or was disturbed.",
    "Turn enable_cuda_graph off, or keep every node on the GPU and other threads off it. To check the rest, run:",
)
PROCESS_KILLED = _model(
    "process-killed",
    "The system killed the process, most often for want of memory.",
    "Calibration keeps every tensor in memory: use fewer samples, or slices. To confirm the cause, run:",
    "sudo dmesg | grep -i 'killed process'",
)

CODES = {kind.code: kind for kind in globals().values() if isinstance(kind, FindingKind)}
if _unknown := {cause for kind in CODES.values() for cause in kind.caused_by} - CODES.keys():
    raise LookupError(f"`caused_by` names unknown codes: {sorted(_unknown)}")
