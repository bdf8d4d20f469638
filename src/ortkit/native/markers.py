"""What particular libraries reveal of themselves without being loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ortkit.native import Binary
from ortkit.native.elf import Elf
from ortkit.vendors.nvidia import fatbin

# NumPy's `import_array` names this module only when compiled against NumPy 2 headers.
NUMPY_2_MARKER = b"numpy._core._multiarray_umath"
NUMPY_1_MARKER = b"numpy.core._multiarray_umath"

# `return CUDA_ERROR_STUB_LIBRARY` in x86-64 and in AArch64 code.
_STUB_BODIES = (bytes.fromhex("b822000000c3"), bytes.fromhex("40048052c0035fd6"))
_CHUNK, _NEAR, _MOST_READ = 1 << 16, 1 << 18, 1 << 22
_CUDNN = re.compile(rb"(libcudnn\.so\.\d+|cudnn64_\d+\.dll)(?=\0)")
_CUDNN_PART = re.compile(rb"(cudnn_[a-z_]+)(?:\.so|64_[0-9]+\.dll)")


def mentions(library: Binary, text: bytes) -> bool:
    return _position(library, text) >= 0


def cudnn_soname(provider: Binary) -> str | None:
    """The name under which a provider opens cuDNN, if that stands as text near the names of its functions."""
    near = _position(provider, b"cudnnCreate\0")
    named = _CUDNN.search(_read(provider, max(near - _NEAR, 0), near + _NEAR))
    return named[0].decode() if named else None


def gpu_targets(library: Binary) -> tuple[str, ...]:
    return fatbin.targets(_gpu_code(library))


def compiled_by_cuda(library: Binary) -> int | None:
    """The CUDA major that compiled a library's kernels, if it carries PTX."""
    return next((entry.cuda_major for entry in _gpu_code(library) if entry.cuda_major), None)


def supports_numpy_2(extension: Binary) -> bool | None:
    if mentions(extension, NUMPY_2_MARKER):
        return True
    return False if mentions(extension, NUMPY_1_MARKER) else None


def is_stub_driver(driver: Elf) -> bool:
    return (driver.symbol_bytes("cuInit", 8) or b"").startswith(_STUB_BODIES)


def needs_device_nodes(driver: Binary) -> bool:
    """NVIDIA's driver for Linux does. Shims, and libraries that reach a GPU by other means, don't."""
    return mentions(driver, b"/dev/nvidiactl")


def cudnn_version(part: Elf) -> str | None:
    """The release of one of cuDNN's sub-libraries, which each export it for the others to check."""
    for symbol in ("cudnn_ops_infer_version", "cudnn_graph_version", "cudnn_cnn_infer_version"):
        packed = part.symbol_bytes(symbol, 3)
        if packed and len(packed) == 3:
            return ".".join(map(str, reversed(packed)))
    return None


def cudnn_parts(cudnn: Binary) -> list[str]:
    """The sub-libraries that libcudnn opens by name, such as `cudnn_ops`."""
    return sorted({name.decode() for name in _CUDNN_PART.findall(_read(cudnn, *cudnn.constants()))})


def _read(library: Binary, start: int, end: int) -> bytes:
    with open(library.path, "rb") as file:
        file.seek(start)
        return file.read(min(max(end - start, 0), _MOST_READ))


def _position(library: Binary, text: bytes) -> int:
    """Searches backwards, because in NVIDIA's libraries tens of megabytes of GPU code come before the text."""
    start, end = library.constants()
    with open(library.path, "rb", buffering=0) as file:
        for chunk_end in range(end, start, -_CHUNK):
            offset = file.seek(max(chunk_end - _CHUNK, start))
            found = file.read(min(chunk_end + len(text), end) - offset).find(text)
            if found >= 0:
                return offset + found
    return -1


def _gpu_code(library: Binary) -> Iterator[fatbin.Entry]:
    if section := library.section(".nv_fatbin"):
        with open(library.path, "rb", buffering=0) as file:
            yield from fatbin.entries(file, *section)
