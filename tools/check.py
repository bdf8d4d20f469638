"""Sets up `.venv`, then runs ruff, mypy, the import contracts, griffe and the tests. It needs Python 3.9 or later.

    python tools/check.py            everything
    python tools/check.py --quick    leaves out the tests that build real environments

Any other arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
MOST_WORKERS = 4
TIME_LIMIT = 80 * 60


def succeeds(program: str, *arguments: object) -> bool:
    print("$", program, *arguments, flush=True)
    variables = {"UV_SYSTEM_CERTS": "1", **os.environ, "ORT_DISABLE_TELEMETRY": "1", "VIRTUAL_ENV": str(ENVIRONMENT)}
    command = [str(PROGRAMS / program), *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=variables, timeout=TIME_LIMIT).returncode == 0


def set_up() -> bool:
    if not shutil.which("uv", path=PROGRAMS):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        if not succeeds("python", "-m", "pip", "install", "--quiet", "uv"):
            return False
    return succeeds("uv", "pip", "install", "--quiet", "--editable", ".", "--group", "dev")


def main() -> int:
    arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
    subset = ["-m", "not testbed and not gpu"] if "--quick" in sys.argv else []
    workers = min((os.cpu_count() or 1) + 1, MOST_WORKERS)  # one more than cores, as they often wait for downloads
    checks = [
        ("ruff", "check"),
        ("ruff", "format", "--check"),
        ("mypy", "--platform", "linux"),
        ("mypy", "--platform", "win32"),
        ("lint-imports",),
        ("python", "tools/public_api.py"),
        ("pytest", "--numprocesses", workers, "--dist", "loadfile", *subset, *arguments),
    ]
    return 0 if set_up() and all(succeeds(*check) for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
