"""The parts of the Windows support that any system can test: the reader of DLLs, names, text, and recorded facts."""

import contextlib
import importlib.resources

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ortkit.collect import facts_file
from ortkit.diagnosis import plan_repair, report_for
from ortkit.native import DamagedBinary
from ortkit.native.pe import Pe
from ortkit.records.machine import DriverAnswer, DriverLibrary, Gpu
from ortkit.records.plans import Request
from ortkit.remedies.shells import CMD
from ortkit.util.text import decoded
from ortkit.vendors.nvidia import catalog
from support.bed import ROOT
from support.recorded import edited, solver_runs

LAUNCHERS = importlib.resources.files("distlib")
OFF_PATH = facts_file.load(str(ROOT / "tests/data/windows-off-path.json"))


@pytest.mark.parametrize(("name", "machine"), [("t64", "x86_64"), ("t32", "32-bit x86"), ("t64-arm", "aarch64")])
def test_a_real_program_s_machine_and_imports(name, machine):
    program = Pe(str(LAUNCHERS / f"{name}.exe"))
    assert (program.machine, program.needed[0], program.file_version[0]) == (machine, "KERNEL32.dll", 1)
    assert "CreateProcessW" in program.imports["KERNEL32.dll"]


@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.integers(2, 800), st.integers(0, 255)), max_size=8), keep=st.integers(0, 1 << 18))
def test_any_damage_gives_an_answer_or_damaged_binary(tmp_path_factory, edits, keep):
    whole = (LAUNCHERS / "t64.exe").read_bytes()
    data, path = bytearray(whole), tmp_path_factory.getbasetemp() / "damaged.dll"
    for offset, value in edits:
        data[offset] = value
    path.write_bytes(data[:keep])
    with contextlib.suppress(DamagedBinary):
        library = Pe(str(path))
        assert isinstance(library.imports, dict) and not library.defines("x")
        assert edits or keep >= len(whole)


@pytest.mark.parametrize(
    ("dll", "family", "cuda"),
    [
        ("cudart64_110.dll", "cudart", 11),
        ("CUBLASLT64_12.DLL", "cublasLt", 12),
        ("cufft64_11.dll", "cufft", 12),
        ("nvrtc64_112_0.dll", "nvrtc", 11),
        ("nvJitLink_130_0.dll", "nvJitLink", 13),
    ],
)
def test_the_names_of_dlls(dll, family, cuda):
    assert (catalog.family_of(dll).name, catalog.cuda_major_of(dll)) == (family, cuda)
    assert catalog.FAMILIES[family].soname(cuda, "windows") == catalog.proper_name(dll)


def test_names_that_are_no_library_of_a_build():
    assert not any(map(catalog.family_of, ["cudart32_110.dll", "nvrtc64_120_0.alt.dll", "nvcuda.dll", "cudnn.dll"]))


LINES = st.text(st.characters(codec="utf-8", min_codepoint=32), max_size=20)


@given(st.lists(st.tuples(LINES, st.sampled_from(["utf-8", "utf-16-le"])), max_size=5))
def test_lines_in_utf_16_and_others_can_take_turns(lines):
    lines = [(f"log: {text}\n", encoding) for text, encoding in lines]
    assert decoded(b"".join(text.encode(encoding) for text, encoding in lines)) == "".join(text for text, _ in lines)


def test_cmd_gets_no_percent_sign_to_expand():
    assert CMD.quote(r"C:\100%PATH%\a b") == r'"C:\100"^%"PATH"^%"\a b"'
    assert CMD.prepend("PATH", r"C:\a%b&c", ";") == r'set ^"PATH=C:\a^%b^&c;%PATH%^"'


def test_facts_from_windows_are_judged_and_planned_for_anywhere():
    assert [finding.code for finding in report_for(OFF_PATH).findings] == ["libs-not-on-path", "no-driver"]
    plan = plan_repair(OFF_PATH, Request()).plan
    assert not plan.changes_packages
    assert r"C:\Python312\Lib\site-packages\nvidia\cudnn\bin" in plan.folders


def test_a_diagnosis_for_two_shells_and_its_plan_take_one_run_of_the_solver(monkeypatch):
    runs = solver_runs(monkeypatch)
    report, plan, is_needed = plan_repair(OFF_PATH, Request())
    assert is_needed and plan.folders and " fix " in report.findings[0].remedy
    assert len(runs) == 1


def test_windows_has_its_own_oldest_driver_and_remedies():
    assert "527.41" in str(report_for(edited(OFF_PATH, assumed_driver="526.98")).findings[1])
    library = DriverLibrary(r"C:\Windows\System32\nvcuda.dll", "560.94", "driver")
    hidden = edited(
        OFF_PATH, host={"visible_devices": "-1"}, driver={"library": library, "answer": DriverAnswer("finished", 100)}
    )
    found = report_for(hidden).findings[1]
    assert (found.remedy, found.remedy_for_cmd) == ("$env:CUDA_VISIBLE_DEVICES = $null", 'set "CUDA_VISIBLE_DEVICES="')


def test_the_dlls_of_torch_serve_and_its_cudnn_decides_the_cuda():
    folder = r"C:\Python312\Lib\site-packages\torch\lib"
    copies = tuple(c._replace(path=rf"{folder}\{c.soname}", origin="torch", home=folder) for c in OFF_PATH.copies)
    facts = edited(
        OFF_PATH, copies=copies, distributions=(), build=None, probe=None, lookups=(), interpreter={"modules": ()}
    )
    plan = plan_repair(edited(facts, assumed_driver="581.57", assumed_gpus=(Gpu("8.9", "8.9"),)), Request()).plan
    assert ([wheel.label for wheel in plan.install], plan.folders) == (["onnxruntime-gpu 1.26.0"], (folder,))


def test_the_store_s_python_installs_for_the_user():
    here, own = OFF_PATH.interpreter, r"C:\Users\me\AppData\Local\Packages\Python\site-packages"
    store_s = {"from_store": True, "read_only": (here.site,), "user_site": own, "modules": ()}
    facts = edited(OFF_PATH, interpreter=store_s, distributions=(), build=None, probe=None, copies=(), lookups=())
    assert plan_repair(facts, Request()).plan.location == own
    assert " fix " in report_for(facts).findings[0].remedy
