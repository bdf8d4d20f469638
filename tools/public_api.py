"""Has griffe check that the public API is compatible with its snapshot, public_api.txt.

    python tools/public_api.py             fails if anything was broken, or added and not recorded
    python tools/public_api.py --update    records additions, unless anything was broken

The snapshot is in Python's syntax, a module to a section. Commands stand in it as functions of their options,
and finding codes as names.
"""

import argparse
import importlib
import sys
from pathlib import Path

import griffe

from ortkit import cli
from ortkit.catalog.codes import CODES

SNAPSHOT = Path(__file__).with_suffix(".txt")
MODULES = ("ortkit", "ortkit.compat", "ortkit.unsafe")
SPECIAL_METHODS = ("__init__", "__call__", "__getstate__", "__setstate__")
HEADING = "# module "
KINDS = griffe.ParameterKind


def current():
    package = griffe.load("ortkit", search_paths=[Path(__file__).resolve().parents[1] / "src"])
    sections = {}
    for name in MODULES:
        module = package.modules_collection[name]
        sections[name] = [line for export in sorted(module.exports) for line in declaration(export, module[export])]
    sections["commands"] = [command(name) for name in sorted(cli._COMMANDS)]
    sections["findings"] = [f"{identifier(code)} = {code!r}" for code in sorted(CODES)]
    return "\n".join(HEADING + "\n".join([name, *lines, ""]) for name, lines in sections.items())


def declaration(name, member):
    member = member.final_target if member.is_alias else member
    if member.is_function:
        return [*["@staticmethod"] * ("staticmethod" in member.labels), f"def {name}({signature(member)}): ..."]
    if not member.is_class:
        return [f"{name}: ..."]
    members = member.all_members
    public = sorted(name for name in members if not name.startswith("_") or name in SPECIAL_METHODS)
    body = [line for name in public for line in declaration(name, members[name])] or ["..."]
    errors = [str(base) for base in member.bases if str(base).endswith(("Error", "Exception"))]
    return [f"class {name}({', '.join(errors)}):", *(f"    {line}" for line in body)]


def signature(function):
    words, kinds = [], [parameter.kind for parameter in function.parameters]
    for parameter in function.parameters:
        if parameter.kind is KINDS.keyword_only and KINDS.var_positional not in kinds and "*" not in words:
            words.append("*")
        stars = {KINDS.var_positional: "*", KINDS.var_keyword: "**"}.get(parameter.kind, "")
        words.append(stars + parameter.name + ("" if stars or parameter.required else f"={parameter.default}"))
    return ", ".join(words)


def command(name):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"ortkit.cli.{name}").add_arguments(parser)
    places, options = [], []
    for action in parser._actions:
        default = "" if action.required else "=..."
        places += [identifier(action.dest) + default] * (not action.option_strings)
        options += [identifier(flag) + default for flag in action.option_strings]
        options += [identifier(f"{action.dest}-is-{choice}") + "=..." for choice in action.choices or ()]
    return f"def {name}({', '.join([*places, '*', *sorted(options)])}): ..."


def identifier(word):
    return word.replace("-", "_").replace(".", "_")


def breakages(old, new):
    before, after = modules(old), modules(new)
    return [
        f"{breakage.obj.path}: {breakage.kind.value}"
        + (f" ({parameter.name})" if isinstance(parameter := breakage.old_value, griffe.Parameter) else "")
        for name in before
        for breakage in griffe.find_breaking_changes(before[name], after.get(name) or griffe.Module(name))
    ]


def modules(text):
    sections = (section.partition("\n") for section in text.split(HEADING)[1:])
    return {name: griffe.visit(name, filepath=SNAPSHOT, code=code) for name, _, code in sections}


def main():
    recorded, present = SNAPSHOT.read_text(encoding="utf-8"), current()
    if broken := breakages(recorded, present):
        return "\n  ".join(["The public API is a promise, and this breaks it:", *broken])
    if "--update" in sys.argv:
        SNAPSHOT.write_text(present, encoding="utf-8")
    elif present != recorded:
        return "The public API has grown. If that is meant, record it: python tools/public_api.py --update"
    return 0


if __name__ == "__main__":
    sys.exit(main())
