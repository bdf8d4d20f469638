"""`ortkit fix --undo`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ortkit.cli.dialogue import Dialogue
from ortkit.fix.journal import Journal
from ortkit.fix.undo import Undo
from ortkit.records.packages import Interpreter
from ortkit.util.text import listing


def last_journal(interpreter: Interpreter) -> Journal | None:
    return Journal.latest(
        [interpreter.site, interpreter.user_site if interpreter.user_site in interpreter.path else None]
    )


def take_back(interpreter: Interpreter, dialogue: Dialogue, dry_run: bool) -> tuple[int, dict[str, Any]]:
    """The exit status and the JSON document."""
    journal = last_journal(interpreter)
    if journal is None:
        dialogue.say(f"Nothing to undo: there is no saved repair for {interpreter.executable}.")
        return 0, {"schema": 1, "changed": False, "since": []}
    undo = Undo(interpreter, journal)
    dialogue.say(*_summary(undo, journal))
    goes_ahead = not dry_run and (not undo.conflicting or dialogue.agrees("Undo it all the same?"))
    if goes_ahead:
        undo.apply()
        earlier = " An earlier repair is saved too; --undo again takes that back." * bool(last_journal(interpreter))
        dialogue.say(f"Undone: the files are as they were before that repair.{earlier}")
    else:
        dialogue.say("Nothing was changed.")
    since = [found.name for found in (*undo.conflicting, *undo.installed_since, *undo.removed_since)]
    return 0 if goes_ahead or dry_run else 1, {"schema": 1, "changed": goes_ahead, "since": since}


def _summary(undo: Undo, journal: Journal) -> Iterator[str]:
    if undo.change is None:
        yield "The last repair was cut short before it changed anything. Only its downloads are left to drop."
        return
    yield f"Undoing the repair of {undo.change.date}{'' if journal.is_done else ', which was cut short'}:"
    yield from (f"  restore  {found.label}" for found in undo.restored)
    yield from (f"  remove   {found.label}" for found in undo.removed)
    if undo.installed_since:
        labels = listing(found.label for found in undo.installed_since)
        yield f"Installed since that repair: {labels}. These stay."
    for found, pairs in itertools.groupby(undo.broken_requirements(), key=lambda loss: loss[0]):
        yield f"Warning: {found.label} requires {listing(name for _, name in pairs)}, which the undo takes away."
    if undo.removed_since:
        yield f"Uninstalled since that repair: {listing(found.label for found in undo.removed_since)}."
    if undo.conflicting:
        labels = listing(found.label for found in undo.conflicting)
        yield f"Installed since that repair, over the same files: {labels}. The undo removes these for good."
