"""What NVIDIA's driver answers when a child process calls it."""

from __future__ import annotations

from collections.abc import Mapping

from ortkit.records.machine import DriverAnswer


def ask_driver(python: str, library: str, seconds: float, variables: Mapping[str, str] | None = None) -> DriverAnswer:
    # Imported here because `Session` needs child processes only when something is amiss.
    from ortkit.collect.child import run_job
    from ortkit.records.codec import decode

    outcome = run_job(python, "driver", {"library": library}, seconds, variables)
    return decode(DriverAnswer, {"error": outcome.death, **outcome.fields, "ending": outcome.ending})
