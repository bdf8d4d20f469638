"""The task that a Ray worker runs for `ortkit doctor --ray`. It is pickled by value: a node need not have ortkit."""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import zipfile
from typing import Sequence

_ENTRY = "import sys; sys.path.insert(0, sys.argv.pop(1)); from ortkit.cli import main; sys.exit(main())"


def collect_facts(source: bytes, options: Sequence[str], seconds: float) -> str:
    """Runs the doctor from `source`, a zip file, and returns the facts that it saves."""
    with tempfile.TemporaryDirectory(prefix="ortkit-") as folder:
        zipfile.ZipFile(io.BytesIO(source)).extractall(folder)
        saved = os.path.join(folder, "facts.json")
        command = [sys.executable, "-B", "-I", "-c", _ENTRY, folder, "doctor", "--json", f"--save={saved}"]
        doctor = subprocess.run(
            [*command, f"--python={sys.executable}", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
        if not os.path.exists(saved):
            raise RuntimeError(doctor.stderr.decode(errors="replace").strip() or f"exit status {doctor.returncode}")
        with open(saved, encoding="ascii") as file:
            return file.read()
