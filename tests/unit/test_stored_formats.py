"""Every key of the saved samples is consumed, so a field that is renamed can't read as its default."""

import json
import shutil
from collections import namedtuple

import pytest

from ortkit.collect import facts_file
from ortkit.fix.journal import Journal
from ortkit.fix.manifest import Bundle
from ortkit.quantization import ranges
from support.bed import ROOT
from support.stored import lost

DATA = ROOT / "tests/data"


def content(name):
    """Return a sample without its kind and format, which no record keeps."""
    document = json.loads((DATA / name).read_bytes())
    return {key: value for key, value in document.items() if key not in ("kind", "format")}


def test_a_renamed_field_counts_as_lost():
    renamed = namedtuple("Change", "date pip_settings")("today", "")
    assert lost({"date": "today", "settings": ""}, renamed) == {"/settings": ""}


# `in_cmd` was a switch for rendering, and was only ever saved as false.
@pytest.mark.parametrize(
    ("name", "retired"), [("sound-cuda-12.json", {}), ("windows-off-path.json", {"/host/in_cmd": False})]
)
def test_facts(name, retired):
    assert lost(content(name)["facts"], facts_file.load(str(DATA / name))) == retired


def test_a_journal(tmp_path):
    shutil.copy(DATA / "journal-1.json", tmp_path / "journal.json")
    assert lost(content("journal-1.json")["change"], Journal(str(tmp_path)).change()) == {}


def test_a_bundle_s_manifest():
    assert lost(content("bundle-1/manifest.json"), Bundle(str(DATA / "bundle-1")).manifest) == {}


def test_ranges(tmp_path):
    model = ranges.fingerprint([DATA / "ranges-1/model.onnx"])
    ranges.save(ranges.load(DATA / "ranges-1/ranges.json", model), tmp_path / "again.json", model)
    assert lost(content("ranges-1/ranges.json"), json.loads((tmp_path / "again.json").read_bytes())) == {}
