"""The guard's two links to `ortkit run`: a file that it appends to, and an adviser that runs in ortkit's Python."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from . import SETTINGS, VARIABLE, commands

_HELPER_SECONDS = 300
_settings = json.loads(SETTINGS)
ALLOWS_CPU: bool = _settings["allow_cpu"]


def report(**event: Any) -> None:
    """A process that has outlived `ortkit run`, or lost the right to its file, prints the finding itself."""
    name, *links = _settings["ledger"]
    for path in (name, *links):
        with contextlib.suppress(OSError):
            if path != name and os.path.basename(name) not in os.readlink(path):
                continue  # that process number has been given out again
            log = os.open(path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(log, f"\n{json.dumps(event)}\n".encode())
                return
            finally:
                os.close(log)
    if event.get("finding"):
        with contextlib.suppress(OSError):
            os.write(2, f"ortkit: {event['finding']['text']}\n".encode(errors="backslashreplace"))


def model_label(model: Any) -> str:
    return os.fspath(model) if isinstance(model, (str, os.PathLike)) else f"({len(model or b''):,} bytes in memory)"


def ask(question: str, **details: Any) -> dict[str, Any]:
    """The adviser's answer about this process, or an empty one if it can't give any."""
    import subprocess

    from .. import describe

    variables = commands.without_guard(os.environ)
    interpreter = {**describe.describe(), **describe.install_scheme(), "python_path": variables.get("PYTHONPATH")}
    try:
        answer: dict[str, Any] = json.loads(
            subprocess.run(
                _settings["adviser"],
                input=json.dumps({"question": question, "interpreter": interpreter, **details}).encode(),
                capture_output=True,
                env={**variables, VARIABLE: ""},
                timeout=_HELPER_SECONDS,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            ).stdout
        )
    except Exception:  # the program may have done anything to `subprocess`, as tests do
        return {}
    return answer
