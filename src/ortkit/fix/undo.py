"""Takes a repair back, minding what has been installed since."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ortkit.collect.packages import DistInfo, listed_in, named_by, read_metadata
from ortkit.collect.repairs import constraints_url, settings_path
from ortkit.collect.wheel_record import Entry
from ortkit.fix import InstallError, inventory, pip_settings
from ortkit.fix.journal import Journal, write_file
from ortkit.fix.locking import check_not_in_use
from ortkit.records.packages import Interpreter
from ortkit.util import signals
from ortkit.util.requirements import admits


class Undo:
    """Works out what taking a repair back would change. `apply` then does it."""

    def __init__(self, interpreter: Interpreter, journal: Journal) -> None:
        self._here, self.journal = interpreter, journal
        self.change = change = journal.change()
        before, after = (set(change.before), set(change.after)) if change else (set(), set())
        present = {os.path.basename(found.metadata): found for found in listed_in([journal.site])} if change else {}
        expected = after if journal.is_done else before | after
        later = [found for name, found in present.items() if name not in expected]
        self._touched = {journal.absolute(path) for path in ((*change.displaced, *change.placed) if change else ())}
        self.restored = [named_by(journal.site, name) for name in sorted(before - after)]
        self.removed = [named_by(journal.site, name) for name in sorted(after - before)]
        self._displaced = {journal.absolute(path) for path in (change.displaced if change else ())}
        names = {found.name for found in self.restored}
        self.conflicting = [found for found in later if found.name in names or self._shares_a_binary(found)]
        """Later installs where files are to come back. They must go, or the result would be a mix."""
        self.installed_since = [found for found in later if found not in self.conflicting]
        missing = [named_by(journal.site, name) for name in sorted(after - set(present))] if journal.is_done else []
        self.removed_since = [found for found in missing if all(found.name != other.name for other in later)]

    def broken_requirements(self) -> Iterator[tuple[DistInfo, str]]:
        """Yields each later install with the name of a package that it requires and that will be gone."""
        gone = {found.name for found in (*self.removed, *self.conflicting)}
        gone -= {found.name for found in self.installed_since}
        back = {found.name: found.version for found in self.restored}
        for found in self.installed_since:
            for need in inventory.requirements(read_metadata(found.metadata), self._here):
                if need.name in gone and not (need.name in back and admits(str(need.specifier), back[need.name])):
                    yield found, need.name

    def apply(self) -> None:
        spare = {path for found in self.installed_since for path in inventory.files_of(found.metadata)}
        also_delete = [path for found in self.conflicting for path in self._own_files(found)]
        check_not_in_use([*sorted(self._touched - spare), *also_delete])
        try:
            with signals.deferred():
                if self.change:
                    if self._keeps_later_settings(self.change.settings):
                        spare.add(settings_path(self._here))
                    self.journal.roll_back(self.change, spare, also_delete)
                self.journal.discard()
        except OSError as error:
            raise InstallError(f"{error.strerror}: {error.filename}. Put that right, and run --undo again.") from None

    def _own_files(self, found: DistInfo) -> list[str]:
        root = inventory.root_of(found.location)
        others = [other for other in listed_in([found.location]) if other not in (*self.conflicting, *self.removed)]
        claimed = {path for other in others for path in inventory.files_of(other.metadata)}
        return [path for path in inventory.files_of(found.metadata) if path.startswith(root) and path not in claimed]

    def _shares_a_binary(self, found: DistInfo) -> bool:
        return any(
            path in self._displaced and Entry(path, "", None).is_binary for path in inventory.files_of(found.metadata)
        )

    def _keeps_later_settings(self, written: str) -> bool:
        """Tells whether pip.conf was edited after the repair, and if so takes only our constraint out of it."""
        path = settings_path(self._here)
        text = pip_settings.read(path) if written else ""
        if text in ("", written):
            return False
        if (url := constraints_url(self._here)) in text:
            write_file(path, pip_settings.without_constraint(text, url).encode(errors="surrogateescape"), path)
        return True
