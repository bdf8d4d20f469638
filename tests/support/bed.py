"""A real environment, with the shell and the folder from which a user would work in it."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from ortkit.standalone import probe_model
from support import conda

ROOT = Path(__file__).resolve().parents[2]
CUDA_11 = [f"nvidia-{name}-cu11" for name in ("cublas", "cuda-runtime", "cuda-nvrtc", "cufft", "curand")]
CUDA_12 = [f"nvidia-{name}-cu12" for name in ("cublas", "cuda-runtime", "cuda-nvrtc", "cufft", "curand")]
CUDNN_9_FOR_12, CUDNN_9_FOR_13 = "nvidia-cudnn-cu12~=9.11", "nvidia-cudnn-cu13~=9.0"
SOUND_12 = ["onnxruntime-gpu==1.23.2", *CUDA_12, CUDNN_9_FOR_12]
SOUND_13 = ["onnxruntime-gpu[cuda]==1.32.0", CUDNN_9_FOR_13]
WEBGPU = ["onnxruntime==1.32.0", "onnxruntime-ep-webgpu==0.4.0"]

_NOT_INHERITED = re.compile(
    r"LD_LIBRARY_PATH|LD_PRELOAD|PYTHON.*|(CUDA|CUDNN|TENSORRT|SIM)_.*|VIRTUAL_ENV|CONDA_PREFIX|NO_COLOR"
)
PLAIN_SCRIPT = """
import onnxruntime
print("providers:", onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"]).get_providers())
"""


def clean_variables():
    """Return this process's variables, less those that lead to another environment or to a CUDA toolkit."""
    variables = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
    path = os.pathsep.join([str(Path(sys.executable).parent), *itertools.filterfalse(_is_toolkit, os.get_exec_path())])
    # The tunable lets wheels up to 1.16 load on glibc 2.41 and later, so that every host gives the same results.
    return {**variables, "PATH": path, "ORT_DISABLE_TELEMETRY": "1", "GLIBC_TUNABLES": "glibc.rtld.execstack=2"}


def _is_toolkit(folder):
    return os.path.exists(os.path.join(folder, "nvcc")) and folder not in os.defpath.split(os.pathsep)


def run(*command, variables=None, folder=None, check=False, **options):
    options.setdefault("timeout", 1200)
    variables = clean_variables() if variables is None else variables
    result = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def replace_file(path, content):
    """Never in place: uv's files are hard links into its cache."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def cut_short(path, keep=2_000_000):
    with path.open("rb") as file:
        start = file.read(min(keep, path.stat().st_size // 2))
    replace_file(path, start)


def snapshot(folder, by_content=False):
    """Every folder, and every file with its identity. Python writes bytecode whenever it likes."""

    def state(path):
        if path.is_dir() and not path.is_symlink():
            return "folder"
        status = path.lstat()
        return path.read_bytes() if by_content else (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)

    return {path: state(path) for path in folder.rglob("*") if "__pycache__" not in path.parts}


class Bed:
    def __init__(self, folder, prefix=None):
        self.folder, self.prefix = folder / "work", prefix or folder / "venv"
        self.python = self.prefix / "bin/python"
        self.variables = clean_variables()
        self.folder.mkdir(parents=True)
        (self.folder / "model.onnx").write_bytes(probe_model.serialized())

    @classmethod
    def with_uv(cls, folder, *requirements, python="3.11"):
        bed = cls(folder)
        run("uv", "venv", "--python", conda.python(python), bed.prefix, check=True)
        return bed.install(*requirements) if requirements else bed

    @property
    def site(self):
        return next(self.prefix.glob("lib/python3.*/site-packages"))

    def file(self, pattern):
        return next(self.site.glob(pattern))

    def install(self, *requirements):
        self.run("uv", "pip", "install", "--python", self.python, *requirements, check=True)
        return self

    def uninstall(self, *names):
        self.run("uv", "pip", "uninstall", "--python", self.python, *names, check=True)
        return self

    def put_on_path(self, *folders):
        entries = [*map(str, folders), self.variables.get("LD_LIBRARY_PATH")]
        self.variables["LD_LIBRARY_PATH"] = ":".join(filter(None, entries))
        return self

    def with_driver(self):
        return self.put_on_path(conda.driver_595())

    def with_simulator(self, **variables):
        """Puts the simulated GPU in the driver's place. `variables` are its settings, such as `SIM_DEVICES=2`."""
        from support.cudasim import library  # which imports this module

        driver = str(library() / "libcuda.so.1")
        if self.variables.get("LD_PRELOAD") != driver:
            self.put_on_path(library())
        self.variables.update({name: str(value) for name, value in variables.items()}, LD_PRELOAD=driver)
        return self

    def with_wheels_on_path(self):
        return self.put_on_path(*sorted(self.site.glob("nvidia/*/lib")))

    def with_index(self, url):
        """The only source of wheels, for pip and for uv."""
        kept = {name: value for name, value in self.variables.items() if not name.startswith(("PIP_", "UV_"))}
        pip = {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": os.devnull, "PIP_RETRIES": "0"}
        uv = {"UV_DEFAULT_INDEX": url, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        self.variables = {**kept, **pip, **uv, "no_proxy": "127.0.0.1"}
        return self

    def without_an_index(self):
        return self.with_index(self.folder.as_uri())

    def move_wheels_to(self, toolkit):
        """Lays NVIDIA's libraries out as a system toolkit, and uninstalls the wheels."""
        (toolkit / "lib64").mkdir(parents=True)
        for library in self.site.glob("nvidia/*/lib/*.so*"):
            shutil.move(library, toolkit / "lib64")
        return self.uninstall(*(path.name.split("-")[0] for path in self.site.glob("nvidia_*.dist-info")))

    def run(self, *command, **options):
        return run(*command, variables=self.variables, folder=self.folder, **options)

    def ortkit(self, *arguments):
        result = self.run(Path(sys.executable).with_name("ortkit"), *arguments)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def guarded(self, *command, options=()):
        return self.run(Path(sys.executable).with_name("ortkit"), "run", *options, "--", *command)

    def fix(self, *options, status=0):
        result = self.ortkit("fix", "--python", self.prefix, *options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def doctor(self, *options):
        result = self.ortkit("doctor", "--python", self.prefix, "--json", *options)
        assert result.stderr == ""
        report = Report(json.loads(result.stdout))
        assert result.returncode == (0 if report["verdict"] in ("proven", "ready") else 1)
        return report

    def paste(self, remedy):
        """Runs a remedy as a user would, and keeps the variables that it sets."""
        remedy += " --yes" * (" fix --python " in remedy)
        dump = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
        result = self.run("bash", "-c", f"{remedy} && echo && {dump}", check=True)
        self.variables = json.loads(result.stdout.splitlines()[-1])

    def assert_found_and_cured(self, code, *mentions):
        report = self.doctor()
        assert report.errors[:1] == [code], report
        assert all(str(text) in report.evidence for text in mentions), report.evidence
        self.paste(report.cause["remedy"])
        assert self.plain() == "driver answers 100"
        assert self.doctor().errors == [], report.cause["remedy"]

    def plain(self):
        """What ONNX Runtime does by itself when asked for CUDA."""
        result = self.run(self.python, "-c", PLAIN_SCRIPT)
        self.last_log = result.stdout + result.stderr
        if failure := re.search(r"CUDA failure (\d+)", self.last_log):
            return f"driver answers {failure[1]}"
        if result.returncode == 0:
            return "CPU" if "providers: ['CPUExecutionProvider']" in result.stdout else result.stdout
        return "crash" if result.returncode < 0 else "exception"

    def script(self, code):
        """Runs code that uses ortkit in this environment."""
        path = os.pathsep.join(filter(None, [str(ROOT / "src"), self.variables.get("PYTHONPATH")]))
        variables = {**self.variables, "PYTHONPATH": path}
        return run(self.python, "-c", textwrap.dedent(code), variables=variables, folder=self.folder)

    def evaluate(self, code):
        """Like `script`, and returns what the code has put into `result`."""
        result = self.script(textwrap.dedent(code) + "\nimport json; print(json.dumps(result))")
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    def session_error(self, arguments="device='cuda'"):
        """The code of the root cause that `Session` raises. The process must survive."""
        return self.evaluate(f"""
            from ortkit import DeviceError, Session
            try:
                result = "a session on " + Session("model.onnx", {arguments}).device
            except DeviceError as error:
                result = error.findings[0].code
        """)


class Report(dict):
    @property
    def codes(self):
        return [finding["code"] for finding in self["findings"]]

    @property
    def errors(self):
        return [finding["code"] for finding in self["findings"] if finding["severity"] == "error"]

    @property
    def cause(self):
        return self["findings"][0]

    @property
    def evidence(self):
        return "\n".join([self.cause["message"], *self.cause["evidence"]])
