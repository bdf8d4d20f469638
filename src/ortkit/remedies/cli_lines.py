"""The commands that remedies share, in the shell of the machine under diagnosis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ortkit.planning import queries
from ortkit.records.facts import Facts
from ortkit.records.findings import for_both_shells
from ortkit.remedies.shells import CMD, POSIX, POWERSHELL, Dialect
from ortkit.util import paths


def of(facts: Facts) -> Dialect:
    return POSIX if facts.interpreter.system != "windows" else CMD if facts.host.in_cmd else POWERSHELL


def in_cmd(facts: Facts) -> Facts:
    return facts._replace(host=facts.host._replace(in_cmd=True))


def shown(facts: Facts, write: Callable[[Facts], Sequence[str]]) -> list[str]:
    """Indented commands for a person to paste. On Windows, those for cmd follow if they differ."""
    return for_both_shells(write(facts), write(in_cmd(facts)))


def command(facts: Facts, *words: str) -> str:
    return of(facts).command(*words)


def doctor(facts: Facts, *options: str) -> str:
    return _ortkit(facts, "doctor", *options)


def fix(facts: Facts, *options: str) -> str:
    return _ortkit(facts, "fix", *_assumptions(facts), *options)


def plan(facts: Facts, *options: str) -> str:
    return _ortkit(facts, "plan", *_assumptions(facts), *options)


def undo(facts: Facts) -> str:
    return _ortkit(facts._replace(provider="cuda"), "fix", "--undo")


def conda(facts: Facts, *words: str) -> str:
    return command(facts, "conda", "install", "--prefix", facts.interpreter.prefix, "-c", "conda-forge", *words)


def put_first_on_path(facts: Facts, folders: Iterable[str]) -> str:
    here = facts.interpreter
    return of(facts).prepend(here.library_variable, here.path_separator.join(folders), here.path_separator)


def take_off_path(facts: Facts, *folders: str) -> str:
    return _without(facts, facts.interpreter.library_variable, facts.interpreter.library_path, folders)


def take_off_python_path(facts: Facts, *folders: str) -> str:
    return _without(facts, "PYTHONPATH", facts.interpreter.python_path, folders)


def _without(facts: Facts, variable: str, value: str | None, folders: Sequence[str]) -> str:
    def stays(entry: str) -> bool:
        return not any(paths.same(queries.absolute(facts, entry), folder) for folder in folders)

    kept = list(filter(stays, queries.entries(facts, value)))
    return of(facts).assign(variable, facts.interpreter.path_separator.join(kept) if any(kept) else "")


def _assumptions(facts: Facts) -> list[str]:
    driver = ["--assume-driver", facts.assumed_driver] if facts.assumed_driver else []
    return [*driver, *(word for gpu in facts.assumed_gpus for word in ("--assume-gpu", gpu.name))]


def _ortkit(facts: Facts, verb: str, *options: str) -> str:
    provider = () if facts.provider == "cuda" else ("--provider", facts.provider)
    return command(facts, *facts.host.ortkit, verb, "--python", facts.interpreter.executable, *provider, *options)
