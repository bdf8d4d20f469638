"""The few calls into Windows that the standard library lacks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from typing import Any, Iterator

_NO_DIALOGS = 0x1 | 0x2 | 0x8000  # SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX
_WRITE_DATA, _SHARE_ALL, _OPEN_EXISTING, _FOLDERS_TOO = 0x2, 0x7, 3, 0x02000000
_SHARING_VIOLATION, _NO_PACKAGE = 32, 15700
_MOST_MODULES, _LONGEST_PATH = 4096, 32768


@functools.lru_cache(maxsize=None)
def _kernel() -> Any:
    """Returns a handle of our own to kernel32, so that the types set here reach no other user of ctypes."""
    if sys.platform != "win32":
        raise OSError("not on Windows")
    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateFileW.restype = ctypes.c_void_p
    return kernel


def module_path(handle: int | None) -> str:
    """Returns the path of a loaded module or, for None, of the program."""
    path = ctypes.create_unicode_buffer(_LONGEST_PATH)
    _kernel().GetModuleFileNameW(ctypes.c_void_p(handle), path, len(path))
    return str(path.value)


def loaded_modules() -> tuple[str, ...]:
    handles, size, this_process = (ctypes.c_void_p * _MOST_MODULES)(), ctypes.c_ulong(), ctypes.c_void_p(-1)
    _kernel().K32EnumProcessModules(this_process, handles, ctypes.sizeof(handles), ctypes.byref(size))
    return tuple(filter(None, map(module_path, handles[: size.value // ctypes.sizeof(ctypes.c_void_p)])))


def is_packaged() -> bool:
    """Tells whether this is an app from the Microsoft Store, for which the loader ignores PATH."""
    return bool(_kernel().GetCurrentPackageFullName(ctypes.byref(ctypes.c_uint32()), None) != _NO_PACKAGE)


@contextlib.contextmanager
def no_dialogs() -> Iterator[None]:
    """Suppresses error dialogs in this process, and in any child that it starts meanwhile."""
    before = _kernel().SetErrorMode(_kernel().GetErrorMode() | _NO_DIALOGS)
    try:
        yield
    finally:
        _kernel().SetErrorMode(before)


def fail_quietly() -> None:
    """Suppresses error dialogs for good, also that of `abort`, which cuDNN calls when a part is missing."""
    _kernel().SetErrorMode(_NO_DIALOGS)
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("ucrtbase")._set_abort_behavior(0, 0x3)


def is_in_use(path: str) -> bool:
    """Tells whether a running program has loaded the file, or holds it."""
    return _error_of_opening_to_write(path) == _SHARING_VIOLATION


def can_add_files(folder: str) -> bool:
    """Tells whether a folder is writable. `os.access` does not look at its permissions."""
    return _error_of_opening_to_write(folder) in (0, _SHARING_VIOLATION)


def free_memory() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size
    _kernel().GlobalMemoryStatusEx(status)
    return int(status[2])


def _error_of_opening_to_write(path: str) -> int:
    """Returns the error code of opening a path for writing, or 0. Nothing is written."""
    handle = _kernel().CreateFileW(path, _WRITE_DATA, _SHARE_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None)
    if sys.platform == "win32" and handle == ctypes.c_void_p(-1).value:
        return ctypes.get_last_error()
    _kernel().CloseHandle(ctypes.c_void_p(handle))
    return 0
