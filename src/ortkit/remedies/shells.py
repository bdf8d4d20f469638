"""Writes steps for a POSIX shell, PowerShell and cmd, with every word quoted."""

from __future__ import annotations

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ortkit.records import steps
from ortkit.records.evidence import row
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding, for_both_shells
from ortkit.records.problems import Problem, Remedy
from ortkit.records.steps import Step

LAUNCHER: ContextVar[Sequence[str] | None] = ContextVar("launcher", default=None)
"""The words that start ortkit for the reader, where those are not the diagnosed machine's own."""

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\][\w+=:./\\-]*|--?[A-Za-z][\w-]*", re.ASCII)


class Shell(ABC):
    comment = "#"

    def lines(self, commands: Iterable[Step]) -> list[str]:
        lines: list[str] = []
        for step in commands:
            lines += self.copy_into(*step) if isinstance(step, steps.CopyInto) else [self._write(step)]
        return lines

    def line(self, *commands: Step) -> str:
        """Returns one line, in which each step runs only if the one before has succeeded."""
        return self.chain(self.lines(commands))

    def _write(self, step: Step) -> str:
        if isinstance(step, steps.Run):
            return self.command(*step.words)
        if isinstance(step, steps.Ortkit):
            return self.command(*step.wrapper, *(LAUNCHER.get() or step.launcher), *step.arguments)
        if isinstance(step, steps.Template):
            return step.line.format(*map(self.quote, step.words))
        if isinstance(step, steps.SetVariable):
            return self.assign(*step)
        if isinstance(step, steps.PrependToVariable):
            return self.prepend(*step)
        if isinstance(step, steps.Move):
            return self.move(*step)
        if isinstance(step, steps.RemoveFolders):
            return self.remove_folders(*step)
        return self.activate(*step) if isinstance(step, steps.Activate) else str(step)

    def command(self, *words: str) -> str:
        return " ".join(map(self.quote, words))

    def chain(self, commands: Sequence[str]) -> str:
        return " && ".join(commands)

    @abstractmethod
    def quote(self, word: str) -> str: ...

    @abstractmethod
    def assign(self, variable: str, value: str) -> str: ...

    @abstractmethod
    def prepend(self, variable: str, value: str, separator: str) -> str: ...

    @abstractmethod
    def move(self, source: str, destination: str) -> str: ...

    @abstractmethod
    def remove_folders(self, folders: Sequence[str]) -> str: ...

    @abstractmethod
    def copy_into(self, folder: str, files: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def activate(self, environment: str) -> str: ...


class Posix(Shell):
    def quote(self, word: str) -> str:
        """Spells out a word with a line break or an escape in it, so that it can be shown and still be pasted."""
        if word.isprintable():
            return shlex.quote(word)
        try:
            data = os.fsencode(word)
        except UnicodeError:
            data = word.encode(errors="replace")
        return "$'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"

    def assign(self, variable: str, value: str) -> str:
        return f"export {variable}={self.quote(value)}" if value else f"unset {variable}"

    def prepend(self, variable: str, value: str, separator: str) -> str:
        return f"export {variable}={self.quote(value)}{self.rest_of(variable, separator)}"

    def rest_of(self, variable: str, separator: str) -> str:
        """Returns the variable's old value as a suffix, with no empty entry: that would mean the working folder."""
        return f'"${{{variable}:+{separator}${variable}}}"'

    def move(self, source: str, destination: str) -> str:
        return self.command("mv", "-n", source, destination)

    def remove_folders(self, folders: Sequence[str]) -> str:
        return self.command("rm", "-rf", *folders)

    def copy_into(self, folder: str, files: Sequence[str]) -> list[str]:
        return [self.command("mkdir", "-p", folder), self.command("cp", *files, folder)]

    def activate(self, environment: str) -> str:
        return self.command(".", f"{environment}/bin/activate")


class PowerShell(Shell):
    """Windows PowerShell 5.1, and so every later one."""

    def quote(self, word: str) -> str:
        return word if _PLAIN_ON_WINDOWS.fullmatch(word) else self._string(word)

    def command(self, *words: str) -> str:
        line = super().command(*words)
        return f"& {line}" if line.startswith(("'", '"')) else line

    def chain(self, commands: Sequence[str]) -> str:
        return "; if ($?) { ".join(commands) + " }" * (len(commands) - 1)

    def assign(self, variable: str, value: str) -> str:
        return f"$env:{variable} = {self._string(value) if value else '$null'}"

    def prepend(self, variable: str, value: str, separator: str) -> str:
        return f"$env:{variable} = {self._string(value + separator)} + $env:{variable}"

    def move(self, source: str, destination: str) -> str:
        return self.command("Move-Item", "-LiteralPath", source, "-Destination", destination)

    def remove_folders(self, folders: Sequence[str]) -> str:
        return f"Remove-Item -Recurse -Force -LiteralPath {', '.join(map(self._string, folders))}"

    def copy_into(self, folder: str, files: Sequence[str]) -> list[str]:
        copies = (self.command("Copy-Item", "-LiteralPath", file, "-Destination", folder) for file in files)
        return [self.command("New-Item", "-Force", "-ItemType", "Directory", folder), *copies]

    def activate(self, environment: str) -> str:
        return self.command(f"{environment}\\Scripts\\Activate.ps1")

    def _string(self, text: str) -> str:
        """Returns a literal, in double quotes where those are harmless, because cmd then reads the same line."""
        if not re.search('[$`"\u201c-\u201e]', text):
            return f'"{text}"'
        return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"  # it takes curly quotes for quotes


class Cmd(Shell):
    comment = "rem"

    def quote(self, word: str) -> str:
        if _PLAIN_ON_WINDOWS.fullmatch(word):
            return word
        # A percent sign is expanded even within quotes, and a backslash before a quote would escape that.
        parts = (re.sub(r"(\\+)$", r"\1\1", part).replace('"', '""') for part in word.split("%"))
        return "^%".join(f'"{part}"' for part in parts)

    def assign(self, variable: str, value: str) -> str:
        return self._set(variable, value)

    def prepend(self, variable: str, value: str, separator: str) -> str:
        return self._set(variable, value + separator, rest=f"%{variable}%")

    def move(self, source: str, destination: str) -> str:
        return f"move /-Y {self.command(source, destination)}"

    def remove_folders(self, folders: Sequence[str]) -> str:
        return f"rmdir /s /q {self.command(*folders)}"

    def copy_into(self, folder: str, files: Sequence[str]) -> list[str]:
        return [f"{self.command('xcopy', file, folder + chr(92))} /y" for file in files]

    def activate(self, environment: str) -> str:
        return self.command(f"{environment}\\Scripts\\activate.bat")

    def _set(self, variable: str, value: str, rest: str = "") -> str:
        if "%" in value or '"' in value:  # within quotes, nothing can escape these
            return f'set ^"{variable}=' + re.sub(r'([\^&|<>()%"])', r"^\1", value) + f'{rest}^"'
        return f'set "{variable}={value}{rest}"'


POSIX, POWERSHELL, CMD = Posix(), PowerShell(), Cmd()


def of(facts: Facts | None, cmd: bool = False) -> Shell:
    """Returns the shell of the machine under diagnosis. On Windows that is PowerShell, unless `cmd` is asked for."""
    if facts is None or facts.interpreter.system != "windows":
        return POSIX
    return CMD if cmd else POWERSHELL


@contextmanager
def launched_as(words: Sequence[str]) -> Iterator[None]:
    """Has the commands that are written meanwhile start ortkit with these words."""
    token = LAUNCHER.set(words)
    try:
        yield
    finally:
        LAUNCHER.reset(token)


def shown(facts: Facts, *commands: Step, cmd: bool = False) -> list[str]:
    """Returns indented commands to paste. On Windows, those for cmd follow if they differ, or stand alone."""
    return for_both_shells(of(facts, cmd).lines(commands), of(facts, cmd=True).lines(commands))


def finding(problem: Problem, remedy: Remedy, facts: Facts | None = None) -> Finding:
    """Returns the public form of a problem and its remedy, written for the machine of `facts`."""
    shell = of(facts)
    rows = (
        item if isinstance(item, str) else row("set", f"{item.name}={shell.quote(item.value)}")
        for item in problem.evidence
    )
    line, for_cmd = shell.line(*remedy.steps), of(facts, cmd=True).line(*remedy.steps)
    return Finding(
        code=problem.kind.code,
        severity=problem.severity,
        message=problem.message,
        evidence=tuple(dict.fromkeys(rows)),
        remedy=line,
        advice=remedy.advice,
        remedy_for_cmd=None if for_cmd == line else for_cmd,
    )
