"""Runs a check in a child process, where ONNX Runtime can crash, hang and print without harm."""

from __future__ import annotations

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ortkit.check import child_main
from ortkit.check.report import CALL_MODES, CheckReport, CheckRequest
from ortkit.collect.host import read_host
from ortkit.errors import InputError, OrtkitError
from ortkit.logs.text import gist
from ortkit.records.findings import Finding
from ortkit.remedies.shells import CMD, POSIX, POWERSHELL, Dialect
from ortkit.util import processes, signals


def check(request: CheckRequest, python: str, seconds: float) -> CheckReport:
    """Returns the report, which also tells of a failure. Raises `InputError` for a bad model or input."""
    try:
        with signals.unwinding(), tempfile.TemporaryDirectory(prefix="ortkit-check-") as name:
            folder = Path(name)
            (folder / child_main.REQUEST).write_bytes(pickle.dumps(request, child_main.PROTOCOL))
            death = _run(python, folder, seconds)
            *_, last = [
                ("starting", CheckReport(request.model, request.device)),
                *_journal(folder / child_main.JOURNAL),
            ]
    except OSError as error:
        raise OrtkitError(f"cannot run the check in a temporary folder: {error}") from None
    if isinstance(last, InputError):
        raise last
    step, report = last
    report.findings = tuple(_with_this_ortkit(finding, python) for finding in report.findings)
    if step:
        for mode in (mode for mode in CALL_MODES if mode not in report.timings):
            report.untimed.setdefault(mode, f"while {step}, the process {death}")
        if "run" not in report.timings:  # from then on, the answer stands without the remaining timings
            report.error = f"While {step}, the process {death}."
    return report


def _with_this_ortkit(finding: Finding, python: str) -> Finding:
    """The child takes its own Python for the one that has ortkit, which is only lent to it."""
    ours = read_host().ortkit

    def mended(remedy: str, dialect: Dialect) -> str:
        return remedy.replace(dialect.command(python, "-m", "ortkit"), dialect.command(*ours))

    remedy = mended(finding.remedy, POWERSHELL if sys.platform == "win32" else POSIX)
    return replace(
        finding, remedy=remedy, remedy_for_cmd=finding.remedy_for_cmd and mended(finding.remedy_for_cmd, CMD)
    )


def _run(python: str, folder: Path, seconds: float) -> str:
    """Returns how the process ended, which matters only if it left a step unfinished."""
    command = [python, child_main.__file__, str(folder), str(Path(__file__).parents[2]), *sys.path]
    status, stdout, stderr = processes.run(command, seconds, {"ORT_DISABLE_TELEMETRY": "1"}, dies_with_parent=True)
    if status is None:
        return f"reached the time limit of {seconds:g} seconds, which --timeout sets"
    last_line = gist((stderr.strip() or stdout.strip()).rpartition("\n")[2])
    return processes.describe_exit(status) + (f" ({last_line})" if last_line and status > 0 else "")


def _journal(path: Path) -> Iterator[tuple[str, CheckReport] | InputError]:
    """Yields what the child wrote, in a folder that only this user can enter. A crash may cut the last entry."""
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            yield pickle.load(file)
