"""Runs the program of a Python that was started with the guard as its script, as that Python would have."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
import types
from importlib import machinery

from . import BOOT

_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what Python itself calls
_boot = sys.modules["__main__"]


def run() -> None:
    del sys.argv[0]
    kind = sys.argv[0]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=machinery.BuiltinImporter)
    is_safe = not (sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(BOOT))  # as with -I or -P
    sys.path[:] = [entry for entry in sys.path[not is_safe :] if entry != BOOT]  # with -S, PYTHONPATH has put it there
    if kind == "-c":
        sys.path[:0] = [] if is_safe else [""]
        exec(compile(sys.argv.pop(1), "<string>", "exec", dont_inherit=True), vars(main))
    elif kind == "-m":
        sys.path[:0] = [] if is_safe else [os.getcwd()]
        _run_as_main(sys.argv.pop(1))
    else:
        _run_file(os.getcwd() if kind == os.curdir else os.path.join(os.getcwd(), kind), main, is_safe)


def _run_file(path: str, main: types.ModuleType, is_safe: bool) -> None:
    if any(_can_import_from(path, hook) for hook in sys.path_hooks):  # a folder or a zip file
        sys.path.insert(0, path)
        _run_as_main("__main__", False)
        return
    sys.path[:0] = [] if is_safe else [os.path.dirname(os.path.realpath(path))]
    if path.endswith(".pyc"):
        loader = machinery.SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = machinery.SourceFileLoader("__main__", path)  # type: ignore[assignment]
        code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
    assert code is not None
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(code, vars(main))


def _can_import_from(path: str, hook: object) -> bool:
    try:
        return callable(hook) and bool(hook(path))
    except ImportError:
        return False
