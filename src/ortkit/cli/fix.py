"""`ortkit fix`."""

from __future__ import annotations

import argparse
import json
import signal
from collections.abc import Iterator
from typing import Any

from ortkit.cli import arguments, plan_report, render, undo
from ortkit.cli.dialogue import Dialogue
from ortkit.collect.options import Assumptions, examine, introduce
from ortkit.collect.repairs import settings_path
from ortkit.errors import InputError
from ortkit.fix import notes
from ortkit.fix.locking import INTERRUPTIONS, locked
from ortkit.fix.manifest import Bundle
from ortkit.fix.repair import Repair
from ortkit.fix.support_files import SupportFiles
from ortkit.records.facts import Facts
from ortkit.records.packages import Interpreter
from ortkit.records.plans import Request
from ortkit.remedies import cli_lines, commands
from ortkit.remedies.report_plan import prescribe
from ortkit.rules import judge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if no error is left in the environment, GPU or not; 1 if one is; 2 for bad input."
    arguments.add_planning(parser)
    parser.add_argument("--dry-run", action="store_true", help="show what would be done, and change nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask; needed where there is no terminal")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--undo", action="store_true", help="take the last repair back, with no network")
    action.add_argument("--from-bundle", metavar="DIR", help="install what `ortkit bundle` downloaded, with no index")
    arguments.add_download_limit(parser)


def run(options: argparse.Namespace) -> int:
    arguments.nvidia_provider(options)
    Assumptions(options.assume_driver, options.assume_gpu)
    bundle = None if options.from_bundle is None else Bundle(options.from_bundle)
    interpreter, dialogue = introduce(options.python, options.timeout), Dialogue(options)
    if not interpreter.has_known_loader:
        raise InputError(f"fix repairs environments on Linux and Windows: {interpreter.system} has no CUDA")
    for number in INTERRUPTIONS:
        if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
            signal.signal(number, signal.default_int_handler)
    with locked(interpreter.prefix, lambda: dialogue.say("Waiting for another repair of this environment to end.")):
        if options.undo:
            status, document = undo.take_back(interpreter, dialogue, options.dry_run)
        else:
            status, document = _Fix(options, dialogue, bundle).run(interpreter)
    if options.json:
        print(json.dumps(document, indent=2))
    return status


class _Fix:
    def __init__(self, options: argparse.Namespace, dialogue: Dialogue, bundle: Bundle | None) -> None:
        self._options, self._dialogue, self._bundle = options, dialogue, bundle
        self._document: dict[str, Any] = {"schema": 1, "changed": False, "notes": []}

    def run(self, interpreter: Interpreter) -> tuple[int, dict[str, Any]]:
        options, say, bundle = self._options, self._dialogue.say, self._bundle
        if not self._clear_interrupted_repair(interpreter):
            return 1, self._document
        facts = arguments.environment(options, interpreter.executable)
        if bundle:
            bundle.check_fit(facts)
            bundle.check_wheels()
        report, plan, is_needed = prescribe(
            facts, Request(feed=options.feed, offered=bundle.offered if bundle else None)
        )
        self._document.update(report.as_dict(), plan=plan_report.document(plan, commands.commands(facts, plan)))
        is_broken = report.verdict == "broken"
        if is_needed and not plan.feasible:
            say(*plan_report.summary(facts, plan), "", "Nothing was changed.")
            return int(is_broken), self._document
        if is_needed and (other_way := plan_report.by_hand(facts, plan)):
            self._document["notes"] = other_way
            say("Nothing was changed: this is not for ortkit to repair.", *other_way)
            return int(is_broken), self._document
        repair = Repair(facts, plan)
        if not (is_needed and repair.changes_anything):
            say("Nothing to change.", "")
            return self._diagnose(facts, list(notes.for_healthy_environment(facts))), self._document
        say(*plan_report.summary(facts, plan, _support_rows(facts, repair.support)))
        if plan.install and not bundle:
            say("", f"Download: {plan_report.download_size(plan)}, unless it is cached.")
        if options.dry_run:
            self._document["notes"] = cautions = list(notes.persistence_warnings(facts, plan, repair.support))
            say(*cautions, "", "Nothing was changed (--dry-run).")
            return 0, self._document
        if not self._dialogue.agrees("Go ahead?"):
            say("Nothing was changed.")
            return int(is_broken), self._document
        journal = repair.apply(bundle, options.download_timeout, say)
        self._document["changed"] = True
        say(f"Done. What was replaced is saved in {journal.folder}. To take the repair back, run:")
        say(*cli_lines.shown(facts, lambda there: [cli_lines.undo(there)]), "")
        return self._diagnose(
            facts, [*notes.persistence_warnings(facts, plan, repair.support), *notes.restart_reminder(facts)]
        ), self._document

    def _clear_interrupted_repair(self, interpreter: Interpreter) -> bool:
        """Whether the way is clear. A plan for a half-changed environment could not be undone to a whole one."""
        journal = undo.last_journal(interpreter)
        if journal is None or journal.is_done:
            return True
        if self._options.dry_run:
            self._dialogue.say("An earlier repair was cut short. A real run takes that back first, and plans anew.", "")
            return True
        if journal.change() and not self._dialogue.agrees("An earlier repair was cut short. Take that back first?"):
            return False
        status, document = undo.take_back(interpreter, self._dialogue, dry_run=False)
        self._document["changed"] = document["changed"]
        self._dialogue.say("")
        return status == 0

    def _diagnose(self, before: Facts, afterword: list[str]) -> int:
        options = self._options
        facts = examine(before.interpreter.executable, options.provider, True, options.timeout)
        facts = facts._replace(assumed_driver=before.assumed_driver, assumed_gpus=before.assumed_gpus)
        report = judge(facts)
        self._document.update(report.as_dict(), notes=afterword)
        print(
            render.terminal(report, facts, False, render.takes_colour(self._dialogue.stream)),
            file=self._dialogue.stream,
        )
        if afterword:
            self._dialogue.say(*afterword)
        return int(report.verdict == "broken")


def _support_rows(facts: Facts, support: SupportFiles) -> Iterator[tuple[str, str]]:
    stale = support.stale_wheels()
    if support.hook in stale:
        yield "add", "ortkit-preload, which loads NVIDIA's libraries on `import onnxruntime`"
    if support.placeholder and support.placeholder in stale:
        yield "add", f"onnxruntime {support.placeholder.version}, an empty wheel that keeps the CPU wheel out"
    if (path := settings_path(facts.interpreter)) in support.files():
        yield "add", f"a constraint to {path}, so that pip keeps that empty wheel"
