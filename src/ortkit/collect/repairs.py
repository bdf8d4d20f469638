"""Finds the traces of `ortkit fix` that can be a fault in themselves."""

from __future__ import annotations

import os
import re

from ortkit.records.packages import Interpreter
from ortkit.util.folders import head_of, names_in

STORE = ".ortkit-fix"
OUR_CONSTRAINT = r"file:\S*/share/ortkit/constraints\.txt"


def settings_path(interpreter: Interpreter) -> str:
    return os.path.join(interpreter.prefix, "pip.ini" if interpreter.system == "windows" else "pip.conf")


def shared_folder(interpreter: Interpreter) -> str:
    """Returns the folder of pip's constraints file. No distribution owns it: pip stops working if it is uninstalled."""
    return os.path.join(interpreter.prefix, "share", "ortkit")


def constraints_url(interpreter: Interpreter) -> str:
    """Returns the constraints file as a URL, because pip splits the setting at spaces."""
    from pathlib import Path  # slow to import, and only a repaired environment needs it

    return Path(os.path.realpath(shared_folder(interpreter)), "constraints.txt").as_uri()


def unfinished_repair(interpreter: Interpreter) -> str | None:
    """Returns the folder of a repair that has begun to move files, and has not ended."""
    stores = [
        os.path.join(site, STORE) for site in interpreter.path if site in (interpreter.site, interpreter.user_site)
    ]
    folders = (os.path.join(store, name) for store in stores for name in names_in(store))
    return next((f for f in folders if {"journal.json", "done"}.intersection(names_in(f)) == {"journal.json"}), None)


def stale_constraint(interpreter: Interpreter) -> str | None:
    """Returns the constraint in pip's settings if it leads nowhere, as it does once the environment is moved."""
    named: list[str] = re.findall(OUR_CONSTRAINT, re.sub(r"(?m)^\s*[#;].*", "", head_of(settings_path(interpreter))))
    is_there = os.path.isfile(os.path.join(shared_folder(interpreter), "constraints.txt"))
    return next((url for url in named if url != constraints_url(interpreter) or not is_there), None)
