import configparser

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ortkit.fix import pip_settings

URL = "file:///venv/share/ortkit/constraints.txt"
LINES = [
    *("[global]", "[install]", "[install]  # mine", "[download]", "", "# constraint = no", "; remark"),
    *("timeout = 5", "  timeout = 6", "constraint = a.txt", "constraint: b.txt c.txt", "constraint =", "    d.txt"),
    *("index-url = https://me:100%25@example.test/simple", "Constraint=e.txt", "find-links ="),
]


@pytest.fixture(autouse=True, scope="module")
def no_other_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pip_settings, "_other_files", list)
        yield


def settings(text):
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {(name, key): value.split() for name in parser.sections() for key, value in parser.items(name)}


@given(
    st.sampled_from(LINES[:4]),
    st.lists(st.sampled_from(LINES), max_size=6, unique=True),
    st.sampled_from(["\n", "\r\n"]),
)
def test_one_constraint_is_added_and_every_other_setting_stays(first, lines, ending):
    text = ending.join([first, *lines])
    edited = pip_settings.with_constraint(text, URL)
    assume(edited is not None)
    before, key = settings(text), ("install", "constraint")
    in_force = before.get(key, before.get(("global", "constraint"), []))
    assert settings(edited) == {**before, key: [URL, *in_force]}
    assert pip_settings.with_constraint(edited, URL) == edited
    undone = settings(pip_settings.without_constraint(edited, URL))
    assert {**undone, key: undone.get(key, [])} == {**before, key: in_force}


def test_the_constraints_of_the_user_s_other_files_stay_in_force(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nconstraint = /etc/company.txt\n")
    monkeypatch.setattr(pip_settings, "_other_files", lambda: [str(tmp_path / "pip.conf"), str(tmp_path)])
    assert settings(pip_settings.with_constraint("", URL)) == {("install", "constraint"): [URL, "/etc/company.txt"]}


def test_a_file_that_pip_could_not_read_is_left():
    assert pip_settings.with_constraint("timeout = 5", URL) is None
