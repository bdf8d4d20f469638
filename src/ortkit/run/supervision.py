"""Starts a program under the guard, and follows it to its end."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

from ortkit.errors import InputError
from ortkit.run import program
from ortkit.run.events import EventLog
from ortkit.run.unguarded import UnguardedProcesses
from ortkit.standalone.guard import VARIABLE, commands

_HELPER = "import sys; sys.path += sys.argv[1:]; from ortkit.run.helper import main; main()"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 0.5
_NOTICE_SECONDS = 2.0
"""How long a finding waits. If it ends the program, it then comes after the traceback, where it is seen."""
_LONGEST_COMMAND = 160


def supervise(command: Sequence[str], allow_cpu: bool, events: EventLog, say: Callable[[str], None]) -> int:
    """Returns the program's status, negative for a signal. A user's program has no time limit."""
    settings = json.dumps({"ledger": events.paths, "allow_cpu": allow_cpu, "adviser": _helper_command()})
    command, variables = commands.without_env(command, {**os.environ, VARIABLE: settings})
    variables = commands.with_guard(variables, settings)
    try:
        located = [_on_path(command[0]), *command[1:]]
        python = commands.as_python(located, variables)
        process = program.start((python and commands.through_boot(python)) or located, variables)
    except OSError as error:
        raise InputError(f"cannot run {command[0]!r}: {error.strerror}{_hint(command[0])}") from None
    ended = threading.Event()
    follower = threading.Thread(target=_follow, args=(UnguardedProcesses(process.pid), events, say, ended), daemon=True)
    follower.start()
    status = program.wait_for(process)
    ended.set()
    follower.join()
    return status


def _follow(
    unguarded: UnguardedProcesses, events: EventLog, say: Callable[[str], None], ended: threading.Event
) -> None:
    start, has_ended = time.monotonic(), False
    while not has_ended:
        has_ended = ended.wait(min(_SHORTEST_PAUSE + (time.monotonic() - start) / 100, _LONGEST_PAUSE))
        for command in () if has_ended else unguarded.find_new():
            events.note_unguarded(command[:_LONGEST_COMMAND])
        events.read()
        for notice in events.take_notices(older_than=0 if has_ended else _NOTICE_SECONDS):
            say(notice)


def _helper_command() -> list[str]:
    """Isolated, as it gets the variables of the program. It takes ortkit and its dependencies from where they are."""
    home = os.path.abspath(os.path.join(__file__, os.pardir, os.pardir, os.pardir))
    return [sys.executable, "-I", "-S", "-c", _HELPER, *dict.fromkeys([home, *map(os.path.abspath, sys.path[1:])])]


def _on_path(name: str) -> str:
    """Left to itself, Windows would take `python` from the folder of the Python that runs ortkit."""
    if sys.platform != "win32":
        return name
    import shutil

    return shutil.which(name) or name


def _hint(name: str) -> str:
    if name.endswith(".py") and os.path.isfile(name):
        return " (name the interpreter too, as in: ortkit run -- python SCRIPT)"
    return " (give each word of the command by itself, without quotes around the whole)" if " " in name else ""
