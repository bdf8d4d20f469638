"""The release with which users have stored files and written programs, built from the history."""

import tempfile

from support import conda, needs
from support.bed import ROOT, run

COMMIT = "fab338c18e58f31ca754cc4501b2e4122a503822"


def wheel():
    needs.commit(ROOT, COMMIT)
    return next(conda.made_once(f"ortkit {COMMIT[:7]}", _build).glob("*.whl"))


def _build(folder):
    with tempfile.TemporaryDirectory() as source:
        run("git", "-C", ROOT, "archive", "--output", f"{source}/tree.tar", COMMIT, check=True)
        run("tar", "--extract", "--file", "tree.tar", folder=source, check=True)
        run("uv", "build", "--wheel", "--out-dir", folder, source, check=True)
