"""Runs a command on Linux as if the machine had no NVIDIA GPU, driver or toolkit.

    python tools/hide_nvidia.py COMMAND...

The command gets a mount namespace of its own, so no other process sees a change. It keeps its user, who need not be
root if the system allows user namespaces.
"""

from __future__ import annotations

import ctypes
import glob
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

_DEVICES = ("/dev/nvidia[0-9]*", "/dev/dxg", "/proc/driver/nvidia*")
_VENDOR_FILES = {"/sys/bus/pci/devices/*": "vendor", "/sys/class/drm/*": "device/vendor"}
_NVIDIA_VENDOR = "0x10de"
_TOOLKIT_PARENTS, _TOOLKITS = ("/usr/local", "/usr/lib", "/opt"), ("cuda*", "cudnn*", "[Tt]ensor[Rr][Tt]*")
_MATH_LIBRARIES = ("libcublas", "libcudnn", "libnvinfer")
_OTHER_LIBRARIES = ("libcudart", "libcufft", "libcurand", "libnvrtc", "libnvJitLink", "libnvidia-", "libGLX_nvidia")
_LDCONFIG, _LOADER_CACHE = "/sbin/ldconfig", "/etc/ld.so.cache"

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_NO_NEW_DEVICES, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 0x4, 0x1000, 0x2000, 0x4000, 0x40000


def visible() -> list[Path]:
    """Return the files and folders that show a GPU, a driver or a toolkit. CUDA's compiler alone disturbs no test."""
    if sys.platform != "linux":
        return []
    found = [Path(path) for pattern in _DEVICES for path in glob.glob(pattern)]
    for pattern, name in _VENDOR_FILES.items():
        for card in map(Path, glob.glob(pattern)):
            if (card / name).exists() and (card / name).read_text().strip() == _NVIDIA_VENDOR:
                found.append(card)
    for parent, pattern in itertools.product(_TOOLKIT_PARENTS, _TOOLKITS):
        for toolkit in Path(parent).glob(pattern):
            if any(path.name.startswith(_MATH_LIBRARIES) for path in toolkit.rglob("lib*.so*")):
                found.append(toolkit)
    return sorted(found + _system_libraries("libcuda.so", *_MATH_LIBRARIES))


def _companions() -> list[Path]:
    """Return what is hidden too, but shows nothing by itself: /dev/nvidiactl can be there with no GPU."""
    return [*Path("/dev").glob("nvidia*"), *_system_libraries(*_OTHER_LIBRARIES)]


def _system_libraries(*prefixes: str) -> list[Path]:
    if not os.path.exists(_LDCONFIG):
        return []
    listing = subprocess.run([_LDCONFIG, "-p"], capture_output=True, text=True, timeout=60).stdout
    folders = {os.path.dirname(line.partition(" => ")[2]) for line in listing.splitlines() if " => " in line}
    real_folders = {Path(folder).resolve() for folder in folders}
    return [path for folder in real_folders for path in folder.glob("lib*.so*") if path.name.startswith(prefixes)]


def hide(paths: Collection[Path]) -> None:
    """Move this process into a mount namespace that lacks these paths."""
    _enter_namespace()
    for folder in sorted({path.parent for path in paths}, reverse=True):  # the inner ones while they can be reached
        _replace_folder(folder, [entry for entry in folder.iterdir() if entry not in paths])
    if os.path.exists(_LOADER_CACHE):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([_LDCONFIG, "-X", "-i", "-C", f"{scratch}/cache"], capture_output=True, timeout=60)
            _mount(f"{scratch}/cache", _LOADER_CACHE, _BIND)


def _enter_namespace() -> None:
    user, group = os.getuid(), os.getgid()
    _call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", _RECURSIVE | _PRIVATE)  # or the mounts that follow would reach the whole machine


def _replace_folder(folder: Path, entries: Collection[Path]) -> None:
    """Cover a folder with one that has only these entries. A mount can't remove a single name."""
    cover = Path(tempfile.mkdtemp())
    _mount("none", cover, _NO_NEW_DEVICES, "tmpfs", "mode=755")
    for entry in entries:
        copy = cover / entry.name
        if entry.is_symlink():
            copy.symlink_to(os.readlink(entry))
        elif entry == Path("/dev/ptmx"):  # which works only beside the /dev/pts of its own file system
            copy.symlink_to("pts/ptmx")
        else:
            (copy.mkdir if entry.is_dir() else copy.touch)()
            _mount(entry, copy, _BIND | _RECURSIVE)
    if folder == Path("/dev"):
        _mount("none", cover / "pts", kind="devpts", options="ptmxmode=0666")
    _mount(cover, folder, _MOVE)
    cover.rmdir()


def _mount(source: str | Path, target: str | Path, flags: int = 0, kind: str = "", options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        hide({*visible(), *_companions()})
    except OSError as error:
        sys.exit(f"NVIDIA's files can't be hidden, as this user can't make a mount namespace ({error}).")
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
