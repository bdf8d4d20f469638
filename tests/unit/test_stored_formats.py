"""Every key of the saved samples is consumed, so a field that is renamed can't read as its default."""

import json

import pytest

from ortkit.collect import facts_file
from ortkit.records.codec import encode
from support.bed import ROOT

DATA = ROOT / "tests/data"


def leaves(value, path=""):
    """Return each plain value of a JSON document, by its path."""
    if not (value and isinstance(value, (dict, list))):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {where: leaf for key, item in items for where, leaf in leaves(item, f"{path}/{key}").items()}


def lost(saved, record):
    """Return the saved values that the record does not have under the same key."""
    kept = leaves(encode(record))
    return {path: leaf for path, leaf in leaves(saved).items() if kept.get(path, ...) != leaf}


@pytest.mark.parametrize("name", ["sound-cuda-12.json", "windows-off-path.json"])
def test_facts(name):
    assert lost(json.loads((DATA / name).read_bytes())["facts"], facts_file.load(str(DATA / name))) == {}
