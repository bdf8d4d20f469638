"""Describes this process as the collectors describe any other."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ortkit.records.packages import Interpreter, Module
from ortkit.standalone import describe


def this_process() -> Interpreter:
    return from_description(describe.describe())


def this_process_in_full() -> Interpreter:
    return from_description(describe.describe_in_full())


def from_description(fields: Mapping[str, Any]) -> Interpreter:
    frozen: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    return Interpreter(**{**frozen, "modules": tuple(Module(**module) for module in fields["modules"])})


def can_spawn(executable: str | None) -> bool:
    """Tells whether an executable is a Python. In a frozen or embedding application it would start that again."""
    is_python = re.match(r"python|pypy", os.path.basename(executable or ""), re.IGNORECASE) is not None
    return is_python and not getattr(sys, "frozen", False) and os.path.isfile(describe.__file__)


def initial_variables(interpreter: Interpreter) -> dict[str, str]:
    """Returns the variables that a child needs in order to search for libraries as this process does."""
    return {"LD_LIBRARY_PATH": interpreter.library_path or ""} if interpreter.system == "linux" else {}
