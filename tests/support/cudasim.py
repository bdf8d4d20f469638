"""Builds the simulated CUDA device of tests/cudasim, and environments that run on it. See docs/simulator.md."""

import functools
import hashlib
import re
import shutil
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from support import conda, needs
from support.bed import CUDA_12, ROOT, Bed, run
from support.binding import TOOLS

SOURCES = ROOT / "tests/cudasim"
RELEASES = ("1.20.2", "1.23.2", "1.29.0", "1.32.0")
FRAMEWORKS = ["torch==2.13.0", "cupy-cuda13x==14.2.0"]
DRIVER_FILE = "libcuda.so.595.45.04"
# The versions that PyTorch pins, so that the beds share the downloads.
NVIDIA_WHEELS = [
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cublas==13.1.1.3",
    "nvidia-cudnn-cu13==9.20.0.48",
    "nvidia-cuda-runtime-cu12==12.9.79",
]
_FLAGS = ["-std=gnu17", "-D_GNU_SOURCE", "-O2", "-g", "-fPIC", "-Wall", "-Wextra", "-Werror"]
_LINK_FLAGS = ["-shared", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-Wl,--no-undefined", "-lm", "-ldl", "-pthread"]

_REPLACED_LIBRARIES = ["cuda_runtime/lib/libcudart.so.12", "cu13/lib/libcudart.so.13", "cu13/lib/libcublas.so.13"]
_DRIVER_FUNCTION = re.compile(r"(?:CUDAAPI|#define\s+cu\w+\s+(?:__CUDA_API_\w+\()?)\s*(cu\w+)")
_LEFT_TO_NVIDIA = re.compile(r"cudaGetError|cublasGet(Status|Version|Property|Cudart)|cuGetProcAddress")
"""These need no GPU. Nor do most of cuDNN and cuBLASLt, so of those only what follows is replaced."""
_COMPUTING_FUNCTIONS = {
    "cublasLtMatmul",
    "cublasLtMatmulAlgoGetHeuristic",
    "cudnnActivationForward",
    "cudnnBatchNormalizationForwardInference",
    "cudnnConvolutionBiasActivationForward",
    "cudnnConvolutionForward",
    "cudnnRNNForward",
    "cudnnSoftmaxForward",
}

_COMPILE_IMPORTS = """
import importlib.util, pathlib, py_compile, sys, sysconfig
import cupy, hypothesis.extra.numpy, ml_dtypes, onnx.parser, pytest, torch

site = pathlib.Path(sysconfig.get_path("purelib"))
for module in list(sys.modules.values()):
    source = pathlib.Path(vars(module).get("__file__") or "")
    if source.suffix == ".py" and site in source.parents:
        target = pathlib.Path(sys.argv[1], importlib.util.cache_from_source(source.relative_to(site)))
        py_compile.compile(source, target, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
"""


@functools.cache
def library():
    """Return the folder with the simulator as `libcuda.so.1`, built once for each state of its sources."""
    digest = hashlib.sha256()
    for path in [Path(__file__), *sorted(SOURCES.rglob("*.[ch]"))]:
        digest.update(path.read_bytes())
    return conda.made_once(f"cudasim-{digest.hexdigest()[:12]}", _build)


def cuda_bed(folder, release):
    """Return a new bed on the simulator, with that release of onnxruntime-gpu, PyTorch and CuPy."""
    needs.programs("nm")  # to redirect CuPy
    runtime = [f"onnxruntime-gpu[cuda]=={release}"]
    if release < "1.27":
        runtime = [f"onnxruntime-gpu=={release}", *CUDA_12]
    bed = Bed.with_uv(folder, *runtime, *FRAMEWORKS, *TOOLS, "packaging")
    bytecode = conda.made_once(
        f"bytecode {FRAMEWORKS}", lambda cache: bed.run(bed.python, "-c", _COMPILE_IMPORTS, cache, check=True)
    )
    shutil.copytree(bytecode, bed.site, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".complete"))
    return bed.with_wheels_on_path().with_simulator()


def exported_functions(path):
    """Return the names of a library's functions, less the weak ones, which in the simulator are only stubs."""
    with open(path, "rb") as file:
        return {
            symbol.name
            for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
            if (symbol["st_info"]["type"], symbol["st_info"]["bind"]) == ("STT_FUNC", "STB_GLOBAL")
            and symbol["st_shndx"] != "SHN_UNDEF"
        }


def _build(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=conda.CACHE) as scratch:
        work = Path(scratch)
        install = ["uv", "pip", "install", "--python", conda.python("3.11"), "--no-deps", "--target", work]
        run(*install, *NVIDIA_WHEELS, check=True)
        nvidia = work / "nvidia"
        headers = [f"-isystem{nvidia}/cu13/include", f"-isystem{nvidia}/cudnn/include"]
        headers_12 = [f"-isystem{nvidia}/cuda_runtime/include", *headers]
        (work / "stubs.c").write_text(_stubs(nvidia))

        def compile_with(*arguments):
            run(conda.compiler(), *_FLAGS, *arguments, folder=work, check=True)

        compile_with("-O0", "-g0", "-c", "stubs.c")
        compile_with(*headers_12, "-c", SOURCES / "properties.c", "-o", "properties_12.o")
        inputs = [*sorted(SOURCES.glob("*.c")), "properties_12.o", "stubs.o"]
        compile_with(*headers, *inputs, *_LINK_FLAGS, "-o", folder / DRIVER_FILE)
    (folder / "libcuda.so.1").symlink_to(DRIVER_FILE)


def _stubs(nvidia):
    """Return C with a failing stub for each of NVIDIA's functions. It is weak, so the simulator's own replaces it."""
    names = set(_DRIVER_FUNCTION.findall((nvidia / "cu13/include/cuda.h").read_text()))
    for path in _REPLACED_LIBRARIES:
        names |= exported_functions(nvidia / path)
    names = {name for name in names if name.startswith("cu") and not _LEFT_TO_NVIDIA.match(name)}
    stubs = [
        f'__attribute__((weak)) int {name}(void) {{ return call_stub("{name}"); }}'
        for name in sorted(names | _COMPUTING_FUNCTIONS)
    ]
    return "\n".join(["int call_stub(const char *name);", *stubs])
