"""The mechanisms that every command shares: child processes, signals, and whole files."""

import contextlib
import os
import signal
import sys
import time

import pytest

from ortkit.errors import InputError
from ortkit.util import documents, files, processes, signals

NOTES = documents.DocumentType("notes", 1, files.MIB, "holds no notes")


def python(code, seconds=60):
    return processes.run([sys.executable, "-c", code], seconds, {"GREETING": "h\xe9"})


def test_a_child_s_status_and_output():
    code = "import os, sys; print(os.environ['GREETING']); print('no', file=sys.stderr); sys.exit(3)"
    assert python(code) == (3, "h\xe9\n", "no\n")


def test_only_the_end_of_a_flood_is_kept():
    stdout = python("print('x' * 20_000_000 + 'end')").stdout
    assert stdout.endswith("xend\n")
    assert len(stdout) <= 4 * files.MIB


@pytest.mark.linux
def test_the_time_limit_ends_grandchildren_too():
    status, stdout, _ = processes.run(["sh", "-c", "sleep 600 & echo $!; wait"], 1)
    assert status is None
    deadline = time.monotonic() + 30
    with contextlib.suppress(OSError):
        while b") Z" not in files.read_whole(f"/proc/{int(stdout)}/stat", files.MIB):
            assert time.monotonic() < deadline


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "5", None])
def test_an_impossible_time_limit(seconds):
    with pytest.raises(InputError, match="at most 86400"):
        processes.check_timeout(seconds)


def test_ctrl_c_waits_for_the_end_of_a_deferred_block():
    before, reached = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt), signals.deferred():
            signal.raise_signal(signal.SIGINT)
            reached.append(True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert reached


def test_a_file_is_read_up_to_its_limit_and_refused_beyond(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"x" * 2 * files.MIB)
    assert files.read_whole(path, 2 * files.MIB) == path.read_bytes()
    with pytest.raises(OSError, match="limit of 1 MiB"):
        files.read_whole(path, files.MIB)


@pytest.mark.linux
def test_an_endless_file_is_refused():
    with pytest.raises(OSError, match="limit of 3 MiB"):
        files.read_whole("/dev/zero", 3 * files.MIB)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    files.write_atomically(str(path), b"old")
    with pytest.raises(TypeError):
        files.write_atomically(str(path), "no bytes")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"old")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_document_opens_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "notes").write_text(NOTES.dumps({"a": 1}).decode(), encoding=encoding)
    assert NOTES.load(str(tmp_path / "notes"))["a"] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "valid JSON"),
        ("[]", "holds no notes"),
        ('{"kind": "notes", "format": 2}', "upgrade"),
        ('{"kind": "notes"}', "damaged"),
    ],
)
def test_a_document_that_can_t_be_used(tmp_path, text, words):
    (tmp_path / "notes").write_text(text)
    with pytest.raises(InputError, match=words):
        NOTES.load(str(tmp_path / "notes"))
