"""Runs a job of `ortkit.standalone` in another interpreter, within limits on time and output."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ortkit.records.machine import Ending
from ortkit.standalone import enter, guard
from ortkit.util import processes

_LOG_CHARACTERS = 8000


class Outcome(NamedTuple):
    ending: Ending
    fields: dict[str, Any]
    """All that the job reported; a later report replaces an earlier one."""
    log: str
    """The end of everything else that it printed."""
    death: str = ""
    """How it ended, unless it finished."""


def run_job(
    python: str, job: str, request: Mapping[str, object], seconds: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Runs a job, and returns what it reported. Raises `OSError` if `python` can't be started."""
    status, stdout, stderr = processes.run(
        [python, "-B", enter.__file__, job, json.dumps(request)],
        seconds,
        {**(variables or {}), "ORT_DISABLE_TELEMETRY": "1", guard.VARIABLE: ""},
    )
    fields, noise = _split_reports(stdout)
    log = "\n".join([*noise, stderr]).strip()[-_LOG_CHARACTERS:]
    if fields.pop("finished", False):
        return Outcome("finished", fields, log)
    if status is None:
        return Outcome("hung", fields, log, f"gave no answer within {seconds:g} seconds")
    return Outcome("crashed", fields, log, processes.describe_exit(status))


def _split_reports(output: str) -> tuple[dict[str, Any], list[str]]:
    fields: dict[str, Any] = {}
    noise = []
    for line in filter(None, output.split("\n")):
        if line.startswith(enter.MARK):
            with contextlib.suppress(ValueError, TypeError):
                fields.update(json.loads(line.removeprefix(enter.MARK)))
        else:
            noise.append(line)
    return fields, noise
