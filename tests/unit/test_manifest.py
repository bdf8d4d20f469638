import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortkit.errors import InputError
from ortkit.fix.manifest import Bundle
from support.bed import ROOT
from support.recorded import nothing_installed

FORMAT_1 = ROOT / "tests/data/bundle-1"
VALUES = st.sampled_from([None, 2, "", "../x.whl", "a\n--index-url x", [], {}, [1], "1 --pre"])


def test_a_manifest_of_format_1_is_read():
    bundle = Bundle(str(FORMAT_1))
    assert "onnxruntime-gpu" in [wheel.name for wheel in bundle.offered]
    bundle.check_fit(nothing_installed())
    with pytest.raises(InputError, match=r"newer glibc than 2\.17"):
        bundle.check_fit(nothing_installed(glibc="2.17"))


@given(data=st.data())
def test_an_edited_manifest_is_refused_or_harmless(tmp_path_factory, data):
    document, folder = json.loads((FORMAT_1 / "manifest.json").read_text()), tmp_path_factory.getbasetemp()
    part = data.draw(st.sampled_from([document, document["wheels"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(VALUES)
    (folder / "manifest.json").write_text(json.dumps(document))
    try:
        bundle = Bundle(str(folder))
        bundle.check_fit(nothing_installed())
    except InputError:
        return
    assert all(len(wheel.line.split()) == 2 and "/" not in wheel.file for wheel in bundle.manifest.wheels)


def test_a_manifest_beyond_the_limit_is_refused_by_that_name(tmp_path):
    with (tmp_path / "manifest.json").open("wb") as file:
        file.truncate((16 << 20) + 1)
    with pytest.raises(InputError, match="limit of 16 MiB"):
        Bundle(str(tmp_path))
