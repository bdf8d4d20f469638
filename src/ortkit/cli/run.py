"""`ortkit run`."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator, Mapping

from ortkit.errors import InputError
from ortkit.run import program
from ortkit.run.events import EventLog, SessionEntry
from ortkit.run.supervision import supervise
from ortkit.util.text import aligned, count, printable

_REFUSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--allow-cpu] -- COMMAND..."
    parser.epilog = "Exit status: the program's, or 1 if that is 0 although a session was refused; 2 for bad input."
    parser.add_argument("--allow-cpu", action="store_true", help="let a session fall back to the CPU, with a warning")
    parser.add_argument("command", metavar="COMMAND...", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not any(command[:1]):
        raise InputError("name the program to run, as in: ortkit run -- python app.py")
    with contextlib.closing(EventLog()) as events:
        status = supervise(command, options.allow_cpu, events, _say)
    if events.sessions:
        _say("\n".join(_summary(events.sessions)))
    if status == 0 and events.has_refusals and not options.allow_cpu:
        _say("the program ended well without a GPU that it asked for, so the exit status is 1 (see --allow-cpu)")
        return _REFUSED
    return program.mirror_exit(status)


def _summary(sessions: Mapping[SessionEntry, int]) -> Iterator[str]:
    rows = [("model", "asked for", "obtained"), *(_row(session, times) for session, times in sessions.items())]
    yield count(sum(sessions.values()), "session")
    yield from (f"  {line}" for line in aligned(rows))


def _row(session: SessionEntry, times: int) -> tuple[str, str, str]:
    return (
        session.model + (f" ({times} times)" if times > 1 else ""),
        ", ".join(session.asked) or "no provider",
        (session.obtained or "refused") + (f" [{session.code}]" if session.code else ""),
    )


def _say(text: str) -> None:
    """Prints to stderr. If that is closed, the program must not lose its exit status."""
    try:
        if sys.stderr is not None:
            print("ortkit:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        sys.stderr = None  # or the flush at exit would fail too
