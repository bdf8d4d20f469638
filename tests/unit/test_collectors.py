import json
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortkit import InputError
from ortkit.collect import facts_file, interpreter, packages, wheel_record
from ortkit.collect.host import read_host
from ortkit.collect.script.sources import Script
from ortkit.records.libraries import Defect
from ortkit.util import requirements
from support.bed import ROOT
from support.recorded import edited


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.linux
def test_a_host_with_a_gpu(tmp_path):
    card = "sys/bus/pci/devices/0000:01:00.0"
    version = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build\nGCC version: 12.2.0\n"
    write(
        tmp_path,
        {
            f"{card}/vendor": "0x10de\n",
            f"{card}/class": "0x030200\n",
            "sys/bus/pci/devices/0000:01:00.1/vendor": "0x10de\n",
            "sys/bus/pci/devices/0000:01:00.1/class": "0x040300\n",
            "proc/driver/nvidia/version": version,
            "proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t\t NVIDIA L4\nIRQ: 11\n",
            "dev/nvidia0": "",
            "dev/nvidiactl": "",
            "etc/os-release": 'VERSION_ID="24.04"\nID=ubuntu\n',
        },
    )
    (tmp_path / card / "driver").symlink_to("../../drivers/nvidia")
    host = read_host(str(tmp_path), {})
    assert (host.kernel_driver, host.kernel_gpus, host.distribution) == ("580.95.05", ("NVIDIA L4",), "ubuntu")
    assert (host.pci_gpus, host.device_nodes) == (("0000:01:00.0 (nvidia)",), (f"{tmp_path}/dev/nvidia0",))
    assert not (host.container or host.wsl or host.colab or host.hides_gpus)


@pytest.mark.linux
def test_a_container_under_wsl(tmp_path):
    write(tmp_path, {".dockerenv": "", "proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2"})
    host = read_host(str(tmp_path), {"COLAB_RELEASE_TAG": "x"})
    assert (host.container, host.wsl, host.colab) == ("docker", True, True)


def test_which_values_of_cuda_visible_devices_hide_every_gpu(tmp_path):
    values = ["", "-1", "none", "all", "0", "1,-1", "GPU-8932f937", "MIG-1"]
    hiding = [value for value in values if read_host(str(tmp_path), {"CUDA_VISIBLE_DEVICES": value}).hides_gpus]
    assert hiding == ["", "-1", "none", "all"]


def test_only_requirements_that_apply_count(tmp_path):
    lines = {
        "always": "onnxruntime (>=1.14)",
        "by_extra": "onnxruntime; extra == 'cpu'",
        "here": "onnxruntime>=1.17 ; python_version >= '3.10'",
        "elsewhere": "onnxruntime; sys_platform == 'win32'",
        "garbled": "onnxruntime; what ever",
        "jax": "nvidia_cudnn_cu12<10,>=9.8; extra == 'with-cuda'",
        "unused_extra": "nvidia-cudnn-cu13; extra == 'cu13'",
        "nvidia_cudnn_cu12": "other",
    }
    write(
        tmp_path,
        {f"{name}-1.dist-info/METADATA": f"Name: {name}\nRequires-Dist: {line}\n" for name, line in lines.items()},
    )
    found = packages.read_all(edited(interpreter={"path": (str(tmp_path),)}).interpreter)
    assert {d.name: d.requires for d in found if d.requires} == {
        "always": ("onnxruntime>=1.14",),
        "here": ("onnxruntime>=1.17",),
        "jax": ("nvidia_cudnn_cu12<10,>=9.8",),
    }


def test_a_wheel_that_only_has_the_name_is_no_flavour(tmp_path):
    write(tmp_path, {"onnxruntime-1.23.2+gpu.dist-info/RECORD": "onnxruntime-1.23.2+gpu.dist-info/METADATA,,\n"})
    (found,) = packages.read_all(edited(interpreter={"path": (str(tmp_path),)}).interpreter)
    assert (found.version, found.flavour) == ("1.23.2+gpu", False)


@given(st.lists(st.sampled_from([b"a.so", b",", b"sha256=x", b"12", b"\n", b'"', b"\0", b"\xff", b"../", b"\xc2\xb2"])))
def test_any_record_is_read_and_stays_inside_its_folder(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp()
    (folder / "RECORD").write_bytes(b"".join(pieces))
    entries = wheel_record.read(str(folder))
    assert not any(entry.path.startswith(("..", "/")) for entry in entries)
    assert all(found.kind == "missing" for found in wheel_record.damage(str(folder), entries, 1 << 20))


@pytest.mark.linux
def test_the_default_target(tmp_path, monkeypatch):
    write(tmp_path, {f"{name}/bin/python": "" for name in ("active", "conda", ".venv", "system")})
    (tmp_path / "system/bin/python").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    for name, folder in (("VIRTUAL_ENV", "active"), ("CONDA_PREFIX", "conda"), ("PATH", "system/bin")):
        monkeypatch.setenv(name, str(tmp_path / folder))
    with monkeypatch.context() as own:
        write(tmp_path, {"own/onnxruntime_gpu-1.0.dist-info/METADATA": ""})
        own.syspath_prepend(tmp_path / "own")
        assert interpreter.choose(None) == sys.executable
    monkeypatch.setattr(sys, "path", [])  # the tests' own Python may have ONNX Runtime
    for name, remove in (
        ("active", lambda: monkeypatch.delenv("VIRTUAL_ENV")),
        ("conda", lambda: monkeypatch.delenv("CONDA_PREFIX")),
        (".venv", (tmp_path / ".venv/bin/python").unlink),
        ("system", lambda: None),
    ):
        assert interpreter.choose(None) == str(tmp_path / name / "bin/python")
        remove()


@pytest.mark.parametrize(
    ("marker", "extras", "expected"),
    [
        ("", (), True),
        ("extra == 'with_cuda'", ("with-cuda",), True),
        ("extra == 'cuda'", (), False),
        ("sys_platform == 'linux' and extra == 'cuda'", ("cudnn", "cuda"), True),
        ("sys_platform == 'win32'", ("cuda",), False),
        ("what ever", (), False),
    ],
)
def test_markers(marker, extras, expected):
    assert requirements.holds(marker, {"sys_platform": "linux"}, extras) is expected


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (None, None),
        ("lacks cublasLtMatmul", Defect.MISSING_SYMBOL),
        ("without zlibwapi.dll", Defect.MISSING_ZLIBWAPI),
        ("its libcudnn_ops.so.9 is absent", Defect.MISSING_PART),
        ("really libcublas.so.11", Defect.MISNAMED),
        ("cut short: 1 of at least 2 bytes", Defect.UNREADABLE),
    ],
)
def test_a_problem_that_was_saved_as_text_alone_gets_its_kind(tmp_path, text, kind):
    document = json.loads((ROOT / "tests/data/sound-cuda-12.json").read_bytes())
    document["facts"]["copies"][0]["problem"] = text
    (tmp_path / "old.json").write_text(json.dumps(document))
    facts = facts_file.load(str(tmp_path / "old.json"))
    assert facts.copies[0].defect is kind

    reworded = facts._replace(copies=(facts.copies[0]._replace(problem=text and "in other words"),))
    facts_file.save(reworded, str(tmp_path / "new.json"))
    assert facts_file.load(str(tmp_path / "new.json")).copies[0].defect is kind


@pytest.mark.parametrize(
    ("name", "read", "mebibytes"), [("facts.json", facts_file.load, 16), ("a.py", Script, 8), ("a.ipynb", Script, 64)]
)
def test_a_file_above_its_limit_is_refused_by_naming_the_limit(tmp_path, name, read, mebibytes):
    with open(tmp_path / name, "wb") as file:
        file.truncate((mebibytes << 20) + 1)
    with pytest.raises(InputError, match=f"larger than the limit of {mebibytes} MiB"):
        read(str(tmp_path / name))


def test_a_script_that_exhausts_the_parser_is_not_called_bad_python(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "import onnxruntime"})
    with monkeypatch.context() as patch, pytest.raises(InputError, match="out of memory"):
        patch.setattr("ast.parse", mock.Mock(side_effect=MemoryError))
        Script(str(tmp_path / "a.py"))
