"""What passes through `ortkit run`, whatever the program does with ONNX Runtime."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortkit.target.guard import BOOT, commands
from support.bed import clean_variables, run

RUN = (sys.executable, "-m", "ortkit", "run", "--")
DESCRIBE = """
import json, sys
flags = [sys.flags.isolated, sys.flags.ignore_environment, sys.flags.no_site, sys.flags.optimize, sys.warnoptions]
print(json.dumps([__name__, sys.argv, sys.path, flags, "sitecustomize" in sys.modules]))
print(any("_ortkit_run" in finder.__module__ for finder in sys.meta_path))
"""
COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.2)
sys.exit(10 + len(seen))
"""


def start(*command, **options):
    process = subprocess.Popen([*RUN, *command], stdout=subprocess.PIPE, start_new_session=True, **options)
    assert process.stdout.readline() == b"ready\n"
    return process


def test_streams_descriptors_and_the_exit_status():
    reader, writer = os.pipe()
    script = f"cat; echo complaint >&2; echo extra >&{writer}; exit 7"
    result = run(*RUN, "bash", "-c", script, input="text\0", pass_fds=[writer])
    assert (result.returncode, result.stdout, result.stderr) == (7, "text\0", "complaint\n")
    assert os.read(reader, 100) == b"extra\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_arrives_once(send, number):
    with start(sys.executable, "-c", COUNT_SIGNALS, str(int(number))) as process:
        time.sleep(0.1)
        send(process.pid, number)
        assert process.wait(30) == 11


def test_ctrl_c_on_a_terminal_arrives_once():
    keyboard, terminal = pty.openpty()
    take_terminal = {"stdin": terminal, "preexec_fn": lambda: os.close(os.open(os.ttyname(0), os.O_RDWR))}
    with start(sys.executable, "-c", COUNT_SIGNALS, str(int(signal.SIGINT)), **take_terminal) as process:
        time.sleep(0.1)
        os.write(keyboard, b"\x03")
        assert process.wait(30) == 11


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_two_die_together(number):
    with start("bash", "-c", "echo ready; exec sleep 600") as process:
        process.send_signal(number)
        assert process.communicate(timeout=30) == (b"", None)
        assert process.returncode == -number


def test_a_crash_stays_one_and_an_ignored_signal_stays_ignored():
    assert run(*RUN, "bash", "-c", "ulimit -c 0; kill -SEGV $$").returncode == -signal.SIGSEGV
    masks = ("grep", "-E", "SigIgn|SigBlk", "/proc/self/status")
    assert run("nohup", *RUN, *masks, input="").stdout == run("nohup", *masks, input="").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("show.py", "-I"),
        ("-I", "show.py", "--", "x"),
        ("-OEWignore", "show.py"),
        ("-W", "ignore", "-Em", "show", "-c"),
        ("-Sc" + DESCRIBE, "x"),
    ],
    ids=range(5),
)
def test_python_is_guarded_and_otherwise_as_it_would_be(tmp_path, arguments):
    (tmp_path / "show.py").write_text(DESCRIBE)
    plain, ours = (run(*lead, sys.executable, *arguments, folder=tmp_path, check=True) for lead in ((), RUN))
    assert (ours.stdout, ours.stderr) == (plain.stdout.replace("\nFalse", "\nTrue"), "")


def test_the_program_s_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.theirs = __file__")
    variables = {**clean_variables(), "PYTHONPATH": str(tmp_path)}
    result = run(
        *RUN, sys.executable, "-c", "import sitecustomize as it; print(it.__file__, theirs)", variables=variables
    )
    assert (result.stdout.split(), result.stderr) == ([f"{tmp_path}/sitecustomize.py"] * 2, "")


def test_children_that_would_lose_the_guard_keep_it(tmp_path):
    (tmp_path / "tool").write_text(f"#!{sys.executable} -sE\n{DESCRIBE}")
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "parent.py").write_text(f"""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    subprocess.run([sys.executable, "tool"], env={{"PYTHONPATH": "elsewhere"}})
    subprocess.run("./tool")
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=({DESCRIBE!r}, {{"__name__": ""}}))
    worker.start()
    worker.join()
    subprocess.run(["env"], env={{}})
""")
    result = run(*RUN, sys.executable, "-I", "parent.py", folder=tmp_path, check=True)
    assert result.stdout.splitlines()[1::2] == ["True"] * 3
    assert len(result.stdout.splitlines()) == 6
    assert str(tmp_path / "elsewhere") in json.loads(result.stdout.splitlines()[0])[2]


@pytest.mark.parametrize(
    ("command", "words"),
    [((), "name the program"), (("absent",), "No such file"), (("app.py",), "python SCRIPT"), (("a b",), "quotes")],
)
def test_a_command_that_can_t_be_run(tmp_path, command, words):
    (tmp_path / "app.py").touch()
    result = run(*RUN, *command, folder=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert words in result.stderr


@given(st.lists(st.text("-IEWXcmu", max_size=4), max_size=5))
def test_any_options_are_read_and_the_program_s_arguments_kept(words):
    rewritten = commands.through_boot(["python", *words, "-c", "code", "argument"])
    assert rewritten is None or (rewritten[-2:] == ["code", "argument"] and f"{BOOT}/sitecustomize.py" in rewritten)
