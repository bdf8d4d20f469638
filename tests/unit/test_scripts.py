"""What is read from a script, against a small package with the layout of the real one."""

import json
import textwrap

import pytest

import update_api_index
from ortkit.catalog import api
from ortkit.collect.script.sources import Script
from ortkit.diagnosis import report_for
from ortkit.errors import InputError
from ortkit.records.facts import Use
from support.recorded import edited

PACKAGE = {
    "__init__.py": "try:\n from onnxruntime.capi.classes import InferenceSession, OrtValue\n"
    " from onnxruntime.capi.native import SessionOptions\nexcept Exception: pass\ndef old(): pass",
    "capi/classes.py": "class Base:\n def run(self): pass\nclass InferenceSession(Base): pass\nclass OrtValue: pass",
    "capi/native.py": "from .compiled import *",
    "tools/helper.py": "def there(): pass",
}


@pytest.fixture
def check(tmp_path):
    def write(folder, files):
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(source))

    def checked(source, name="main.py", **others):
        write(
            tmp_path / "app", {name: source, **{f"{path.replace('__', '/')}.py": text for path, text in others.items()}}
        )
        return Script(str(tmp_path / "app" / name)).checked(edited(build={"folder": str(tmp_path / "onnxruntime")}))

    write(tmp_path / "onnxruntime", PACKAGE)
    return checked


def missing(facts):
    return [use.name.removeprefix("onnxruntime.") for use in facts.missing_names]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("from onnxruntime.tools.helper import there, new as other", ["tools.helper.new"]),
        ("import onnxruntime.gone.deeper", ["gone"]),
        ("import onnxruntime as o\no.old(); o.new().x", ["new"]),
        ("import onnxruntime.tools.helper\nonnxruntime.tools.helper.new", ["tools.helper.new"]),
        ("from onnxruntime.tools import helper as h\ndef f():\n return [h.new for _ in ()]", ["tools.helper.new"]),
        ("def f():\n ort.new()\nimport onnxruntime\nort = onnxruntime", ["new"]),
        ("from onnxruntime import OrtValue as V\nV.from_dlpack(1)", ["OrtValue.from_dlpack"]),
        ("try:\n import onnxruntime as o\nexcept ImportError:\n o = None\no.new()", ["new"]),
        ("import onnxruntime as o\ntry:\n o.new()\nexcept KeyError:\n pass", ["new"]),
        ("import onnxruntime as o\no.InferenceSession.run; o.SessionOptions.any; o.__version__; o.capi.native.any", []),
        (
            "try:\n from onnxruntime import new\nexcept (OSError, ImportError):\n from onnxruntime import older\nnew.x",
            [],
        ),
        ("import onnxruntime as o\nif hasattr(o, 'new'):\n o.new(o.newer)", []),
        ("import onnxruntime as o\ndef f():\n if not hasattr(o, 'new'): return\n o.new()", []),
        ("import onnxruntime as o\nif parse(o.__version__) >= (1, 21):\n o.new()", []),
        ("import onnxruntime as o, contextlib\nwith contextlib.suppress(AttributeError):\n o.new()", []),
        ("from __future__ import annotations\nimport onnxruntime as o\ndef f(x: o.New) -> o.New: pass", []),
        ("import onnxruntime as o\ndef f(o):\n o.new\no.mine = 1\no.mine\no = f()\no.new", []),
        (
            "try:\n import onnxruntime.x\nexcept ImportError:\n HAS = False\nif HAS:\n import onnxruntime.x.y",
            [],
        ),
        ("import onnxruntime as o\nNEW = o.__version__ > '9'\ndef f():\n if not NEW: return\n o.new()", []),
        ("import onnxruntime as o\ngetattr(o, 'new', None) and o.new()\n[o.upper() for o in 'ab']\no.OrtValue.mro", []),
        ("import onnxruntime as o\nif args.model_version == 'xl' or args.conversion:\n o.new()", ["new"]),
        ("def use():\n o.new()\ndef load():\n global o\n import onnxruntime as o", ["new"]),
        ("import onnxruntime as o\nclass A:\n o = f()\n def g(self):\n  o.new()", ["new"]),
        ("import onnx as onnxruntime\nonnxruntime.new\nfrom .onnxruntime import newer", []),
    ],
)
def test_what_a_script_takes_and_what_it_guards(check, source, names):
    assert missing(check(source)) == names


def test_local_modules_are_followed_and_nothing_is_run(check, tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')\nimport kit.one\ntry:\n import extra\nexcept ImportError:\n pass"
    bad = "\nfrom onnxruntime import new"
    facts = check(
        source, kit__one="from . import two\nimport main", kit__two=bad, extra=bad, unused=bad, broken="def ("
    )
    assert facts.missing_names == (Use("onnxruntime.new", f"{tmp_path / 'app/kit/two.py'}:2"),)
    assert not (tmp_path / "ran").exists()
    assert len(Script(str(tmp_path / "app")).checked(facts).missing_names) == 3


def test_a_notebook(check):
    sources = ["!pip install \\\n  x\nimport onnxruntime as o", "%%bash\no.gone", ["x = !ls\n", "%time o.new()"]]
    cells = [{"cell_type": "markdown", "source": "o.gone"}, *({"cell_type": "code", "source": s} for s in sources)]
    (use,) = check(json.dumps({"cells": cells}), "a.ipynb").missing_names
    assert use.place.endswith("a.ipynb, cell 4, line 2")


@pytest.mark.parametrize(
    ("source", "name"), [("def (", "a.py"), ("\0", "a.py"), ("[]", "a.ipynb"), ("(" * 999, "a.py")], ids=range(4)
)
def test_a_script_that_can_t_be_read(check, source, name):
    with pytest.raises(InputError):
        check(source, name)


@pytest.mark.parametrize(
    ("call", "warns"),
    [
        ("S('m')", True),
        ("S('m', options)", True),
        ("S('m', None, p)", False),
        ("S('m', providers=p)", False),
        ("S(**k)", False),
    ],
)
def test_a_session_with_no_providers(check, call, warns):
    report = report_for(check(f"from onnxruntime import InferenceSession as S\n{call}"))
    assert ("providers-not-specified" in [found.code for found in report.findings]) == warns


def test_the_way_up_is_offered_only_if_a_plan_allows_it():
    use = Use("onnxruntime.OrtValue.from_dlpack", "main.py:3")
    found = report_for(edited(missing_names=(use,), script="main.py")).findings[0]
    assert (found.code, "onnxruntime-gpu==1.26.0" in found.remedy) == ("api-missing", True)
    stuck = report_for(edited(missing_names=(use,), script="main.py", interpreter={"version": "3.10.1"})).findings[0]
    assert "No release that has it" in stuck.advice


def test_the_index():
    assert api.lifetime_of("onnxruntime.preload_dlls") == ("1.21.0", None)
    assert api.lifetime_of("onnxruntime.InferenceSession") is None
    releases = {"1": {"o.a", "o.old"}, "2": {"o.a", "o.m", "o.m.f"}, "3": {"o.a", "o.m", "o.m.f", "o.m.g"}}
    assert update_api_index.index(releases) == {"-2": {"o": "old"}, "2-": {"o": "m"}, "3-": {"o.m": "g"}}
