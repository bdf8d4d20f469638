"""Real Windows Python and real Windows wheels, under Wine."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from ortkit.standalone import probe_model
from ortkit.util.text import decoded
from support import conda, needs
from support.bed import PLAIN_SCRIPT, ROOT, Report, clean_variables, run

PYTHON = r"C:\Python312\python.exe"
TOOLKITS = "Program Files/NVIDIA GPU Computing Toolkit/CUDA"
_NOT_WANTED = "mscoree,mshtml=;winemenubuilder.exe,winedbg.exe,explorer.exe,wbemprox=d"
_MICROSOFT_S_OWN = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2,concrt140=n,b"


def windows_packages(*specs):
    """A folder with conda-forge's packages for Windows."""
    return conda.prefix("--platform=win-64", *specs)


@functools.cache
def _template():
    needs.programs("wine", "wineserver")

    def make(folder):
        run("wine", "winecfg", "-v", "win10", variables=_variables(folder), input="")
        run("wineserver", "--wait", variables=_variables(folder))

    return conda.made_once("wine", make)


def _variables(prefix):
    kept = {name: value for name, value in clean_variables().items() if not name.startswith(("PIP_", "XDG_"))}
    overrides = f"{_NOT_WANTED};{_MICROSOFT_S_OWN}"
    return {**kept, "WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": overrides}


def link_tree(source, destination):
    def link(file, target):
        Path(target).unlink(missing_ok=True)
        try:
            os.link(file, target)
        except OSError:
            shutil.copy2(file, target)

    shutil.copytree(source, destination, symlinks=True, copy_function=link, dirs_exist_ok=True)


class WindowsBed:
    """A Windows of its own, so that no test sees another's toolkits. It has Python 3.12 with pip and ortkit."""

    def __init__(self, folder):
        self.drive, self.variables = folder / "drive_c", _variables(folder)
        self.prefix, self.folder = self.drive / "Python312", self.drive / "work"
        self.site, self.python = self.prefix / "Lib/site-packages", PYTHON
        link_tree(_template(), folder)
        for registry in folder.glob("*.reg"):
            registry.unlink()
            shutil.copy(_template() / registry.name, folder)
        link_tree(windows_packages("python=3.12", "pip", "vc14_runtime"), self.prefix)
        # Packages for any platform are laid out for Linux, and the rest makes it pass for python.org's Python.
        link_tree(self.prefix / "lib/python3.12", self.prefix / "Lib")
        for name in ("lib", "conda-meta"):
            shutil.rmtree(self.prefix / name)
        self.folder.mkdir()
        (self.folder / "model.onnx").write_bytes(probe_model.serialized())
        self.install(ROOT, "--reinstall-package", "ortkit")
        # One server for the bed's whole life: starting and stopping it takes seconds.
        subprocess.run(["wineserver", "--persistent"], env=self.variables, timeout=60, check=True)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(["wine", "cmd", "/c", "exit"], env=self.variables, timeout=300, **quiet)

    def close(self):
        run("wineserver", "--kill", variables=self.variables)

    def install(self, *requirements, into=None):
        target = ("--python-platform", "windows", "--python-version", "3.12", "--target", into or self.site)
        run("uv", "pip", "install", "--python", sys.executable, *target, *requirements, check=True)
        return self

    def toolkit(self, folder, *wheels):
        """Lays the DLLs of NVIDIA's wheels out in a folder of the drive, and returns its Windows path."""
        unpacked = self.drive.parent / "unpacked"
        self.install("--no-deps", *wheels, into=unpacked)
        (self.drive / folder).mkdir(parents=True, exist_ok=True)
        for library in unpacked.rglob("*.dll"):
            library.rename(self.drive / folder / library.name)
        shutil.rmtree(unpacked)
        return self.path_of(self.drive / folder)

    def path_of(self, path):
        return "C:\\" + str(path.relative_to(self.drive)).replace("/", "\\")

    def put_on_path(self, *folders):
        self.variables["WINEPATH"] = ";".join([*folders, *filter(None, [self.variables.get("WINEPATH")])])
        return self

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(["wine", *command], env=self.variables, cwd=self.folder, **pipes)

    def run(self, *command):
        with self.start(*command) as process:
            try:
                stdout, stderr = map(decoded, process.communicate(timeout=900))
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def ortkit(self, *arguments, status=None):
        result = self.run(self.python, "-m", "ortkit", *arguments)
        assert "Traceback" not in result.stderr, result.stderr
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def doctor(self, *options):
        return Report(json.loads(self.ortkit("doctor", "--json", *options).stdout))

    def plain(self, first=""):
        """What ONNX Runtime does by itself when asked for CUDA. With no driver, a sound setup gets as far as CUDA."""
        result = self.run(self.python, "-c", f"{first}\n{PLAIN_SCRIPT}")
        output = result.stdout + result.stderr
        if re.search(r"CUDA failure (35|801)\b", output):
            return "no driver"
        if "providers: ['CPUExecutionProvider']" in output:
            return "error 126" if re.search(r"(?i)error 126", output) else "CPU"
        return output

    def evaluate(self, code):
        result = self.run(self.python, "-c", textwrap.dedent(code) + "\nimport json; print('\\n', json.dumps(result))")
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout.splitlines()[-1])
