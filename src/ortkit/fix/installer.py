"""pip and uv as child processes. They own indexes, proxies and credentials, and print their own progress."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ortkit.fix import InstallError
from ortkit.records.packages import Interpreter

_STDERR, _PR_SET_PDEATHSIG = 2, 1
_QUIET_PIP = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_ROOT_USER_ACTION": "ignore"}


class Installer(NamedTuple):
    name: str
    words: tuple[str, ...]
    seconds: float
    variables: Mapping[str, str] = MappingProxyType({})

    def run(self, arguments: Sequence[str], scratch: str, feed: str | None = None) -> None:
        """`scratch` takes its temporary files: /tmp is often too small for NVIDIA's wheels."""
        variables = {
            **os.environ,
            **_QUIET_PIP,
            **self.variables,
            "TMPDIR": scratch,
            **(_only_from(feed) if feed else {}),
        }
        command = [*self.words, *arguments, *(("--index-url", feed) if feed else ())]
        sys.stdout.flush()
        try:
            status = subprocess.run(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                timeout=self.seconds,
                preexec_fn=_die_with_parent if sys.platform == "linux" else None,
            ).returncode
        except subprocess.TimeoutExpired:
            raise InstallError(f"{self.name} did not finish within {self.seconds:g} seconds") from None
        except OSError as error:
            raise InstallError(f"cannot start {self.name}: {error.strerror}") from None
        if status:
            source = f" from {feed}" if feed else ""
            raise InstallError(f"{self.name} could not get the wheels{source}; its own words are above")


def for_environment(interpreter: Interpreter, seconds: float) -> Installer:
    """What made the environment, or else whatever can reach it."""
    python, uv = interpreter.executable, _find_uv(interpreter)
    if uv and (interpreter.made_by_uv or not interpreter.module("pip")):
        return Installer("uv", (uv, "pip", "install", "--python", python), seconds)
    if interpreter.module("pip"):
        return Installer("pip", (python, "-B", "-m", "pip", "install"), seconds)
    if own := _ortkit_pip():
        return Installer("pip", (*own, "--python", python, "install"), seconds)
    raise InstallError("found neither pip nor uv: install one of them, and run this again")


def for_downloads(interpreter: Interpreter, seconds: float) -> Installer:
    """Any pip, since uv has no command that downloads."""
    is_runnable = interpreter.module("pip") and os.path.isabs(interpreter.executable)
    uv = _find_uv(interpreter)
    words = (
        (interpreter.executable, "-B", "-m", "pip")
        if is_runnable
        else _ortkit_pip() or (uv and (uv, "tool", "run", "pip"))
    )
    if not words:
        raise InstallError("found neither pip nor uv: install one of them, and run this again")
    return Installer("pip", (*words, "download"), seconds)


def _ortkit_pip() -> tuple[str, ...] | None:
    if importlib.util.find_spec("pip"):
        return (sys.executable, "-m", "pip")
    bundled = glob.glob(os.path.join(glob.escape(sysconfig.get_path("stdlib")), "ensurepip", "_bundled", "pip-*.whl"))
    return (sys.executable, os.path.join(bundled[0], "pip")) if bundled else None


def _find_uv(interpreter: Interpreter) -> str | None:
    beside = (os.path.join(os.path.dirname(python), "uv") for python in (interpreter.executable, sys.executable))
    return next(filter(None, map(shutil.which, ["uv", os.environ.get("UV", "uv"), *beside])), None)


def _only_from(feed: str) -> Mapping[str, str]:
    """The user's other sources could offer the default index's build, which has the same name and version."""
    return {"PIP_EXTRA_INDEX_URL": feed, "PIP_FIND_LINKS": " ", "UV_INDEX": feed, "UV_EXTRA_INDEX_URL": feed}


def _die_with_parent() -> None:
    """Or a download would outlive a `kill -9` of ortkit, and write on into a folder that an undo has dropped."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
