"""Runs the program of a Python that was started with the guard as its script, as that Python would have."""

from __future__ import annotations

import os
import runpy
import sys
import types

from . import BOOT


def run() -> None:
    del sys.argv[0]
    kind = sys.argv[0]
    is_script = kind not in ("-c", "-m")
    if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(BOOT):  # not so with -I or -P
        sys.path[0] = os.path.dirname(os.path.realpath(kind)) if is_script else os.getcwd() if kind == "-m" else ""
    sys.path[:] = [entry for entry in sys.path if entry != BOOT]  # with -S, PYTHONPATH has put it there
    if is_script:
        runpy.run_path(kind, run_name="__main__")
    elif kind == "-m":
        runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
    else:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(sys.argv.pop(1), "<string>", "exec", dont_inherit=True), vars(main))
