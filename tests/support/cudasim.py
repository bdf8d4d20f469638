"""Builds the simulated CUDA device of tests/cudasim, and environments that run on it. See docs/simulator.md."""

import functools
import hashlib
import re
import shutil
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

from support import conda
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
    "nvidia-cublas==13.1.1.3",
    "nvidia-cudnn-cu13==9.20.0.48",
    "nvidia-cuda-runtime-cu12==12.9.79",
]
_LEFT_TO_NVIDIA = re.compile(
    r"cudaGetError|cublasGet(Status|Version|Property|Cudart)|cuGetProcAddress|cuGetExportTable"
)
_COMPUTING = [
    "cudnnAddTensor",
    "cudnnReduceTensor",
    "cudnnSoftmaxForward",
    "cudnnPoolingForward",
    "cudnnConvolutionForward",
    "cudnnActivationForward",
    "cudnnRNNForward",
    "cudnnBatchNormalizationForwardInference",
    "cudnnConvolutionBiasActivationForward",
    "cublasLtMatmul",
    "cublasLtMatmulAlgoGetHeuristic",
]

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
    runtime = [f"onnxruntime-gpu[cuda]=={release}"]
    if release < "1.27":
        runtime = [f"onnxruntime-gpu=={release}", *CUDA_12]
    bed = Bed.with_uv(folder, *runtime, *FRAMEWORKS, *TOOLS, "packaging")
    bytecode = conda.made_once(
        f"bytecode {FRAMEWORKS}", lambda cache: bed.run(bed.python, "-c", _COMPILE_IMPORTS, cache, check=True)
    )
    shutil.copytree(bytecode, bed.site, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".complete"))
    return bed.with_wheels_on_path().with_simulator()


def _functions(path, table):
    with open(path, "rb") as file:
        symbols = ELFFile(file).get_section_by_name(table).iter_symbols()
        return {s.name for s in symbols if s["st_info"]["type"] == "STT_FUNC" and s["st_shndx"] != "SHN_UNDEF"}


def _build(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=conda.CACHE) as scratch:
        work = Path(scratch)
        run(
            "uv",
            "pip",
            "install",
            "--python",
            conda.python("3.11"),
            "--no-deps",
            "--target",
            work,
            *NVIDIA_WHEELS,
            check=True,
        )
        nvidia = work / "nvidia"
        header = (nvidia / "cudnn/include/cudnn_graph.h").read_text().replace("CUDNN_DEPRECATED_ENUM", "")
        enums = re.findall(r"typedef enum\s*\{[^}]*\}\s*cudnnBackendAttribute(?:Name|Type)_t\s*;", header)
        (work / "cudnn_graph_enums.h").write_text("\n".join(enums))

        def compile_to(name, source, *flags):
            run(
                conda.compiler(),
                "-O2",
                "-g",
                "-fPIC",
                "-w",
                f"-I{work}",
                *flags,
                "-c",
                source,
                "-o",
                work / name,
                check=True,
            )

        include_12, include_13 = f"-I{nvidia}/cuda_runtime/include", f"-I{nvidia}/cu13/include"
        compile_to("props12.o", SOURCES / "props.c", "-DNAME=cudaGetDeviceProperties_v2", include_12, include_13)
        compile_to("props13.o", SOURCES / "props.c", "-DNAME=cudaGetDeviceProperties", include_13)
        for name in "core", "libraries", "kernels":
            compile_to(f"{name}.o", SOURCES / f"{name}.c")
        names = set(
            re.findall(
                r"(?:CUDAAPI|#define\s+cu\w+\s+(?:__CUDA_API_\w+\()?)\s*(cu\w+)",
                (nvidia / "cu13/include/cuda.h").read_text(),
            )
        )
        for path in "cuda_runtime/lib/libcudart.so.12", "cu13/lib/libcudart.so.13", "cu13/lib/libcublas.so.13":
            names |= _functions(nvidia / path, ".dynsym")
        names = {name for name in names if name.startswith("cu") and not _LEFT_TO_NVIDIA.match(name)} | set(_COMPUTING)
        for path in work.glob("*.o"):
            names -= _functions(path, ".symtab")
        stubs = [f'int {name}(void) {{ return fault(801, "unimplemented {name}"); }}' for name in sorted(names)]
        (work / "stubs.c").write_text("\n".join(["int fault(int, const char *, ...);", *stubs]))
        compile_to("stubs.o", work / "stubs.c", "-O0")
        flags = ["-shared", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
        run(conda.compiler(), *flags, "-o", folder / DRIVER_FILE, *work.glob("*.o"), "-lm", check=True)
    (folder / "libcuda.so.1").symlink_to(DRIVER_FILE)
