"""Keeps the guard in a Python child that is given variables of its own, or an option such as `-I`."""

from __future__ import annotations

import os

from . import SETTINGS, VARIABLE, commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def import_subprocess(module: Any, execute: Callable[[], None]) -> None:
    execute()
    start = module.Popen._execute_child

    def start_guarded(process: Any, command: Any, executable: Any, *rest: Any) -> Any:
        *before, folder, variables, startupinfo, flags, shell = rest[:8]
        if executable is None and not shell:
            command, variables = _guarded(command, variables, folder)
        return start(process, command, executable, *before, folder, variables, startupinfo, flags, shell, *rest[8:])

    module.Popen._execute_child = start_guarded


def import_multiprocessing(module: Any, execute: Callable[[], None]) -> None:
    """Guards the workers that `multiprocessing` spawns, to which it hands the interpreter's options on."""
    execute()
    spawn = module.spawnv_passfds

    def spawn_guarded(path: Any, command: Any, descriptors: Any) -> Any:
        return spawn(path, _guarded(command, None, None)[0], descriptors)

    module.spawnv_passfds = spawn_guarded


def _guarded(command: Any, variables: Any, folder: Any) -> tuple[Any, Any]:
    """Returns a child's command and variables with the guard. What it can't read is left for `subprocess` to refuse."""
    try:
        words = list(map(os.fsdecode, command if isinstance(command, (list, tuple)) else [command]))
        given = os.environ if variables is None else variables
        given, where = {os.fsdecode(name): os.fsdecode(given[name]) for name in given}, os.fsdecode(folder or "")
        program, assigned = commands.without_env(words, given)
        is_ours = given.get(VARIABLE, SETTINGS) == SETTINGS  # not opted out, nor under an `ortkit run` of its own
        python = commands.as_python(program, assigned, where) if is_ours else None
    except (TypeError, ValueError, IndexError):
        python = None
    if python is None:
        return command, variables
    guarded = commands.with_guard(assigned, SETTINGS)
    command = commands.through_boot(python, where) or (command if program is words else program)
    return command, variables if guarded == given else guarded
