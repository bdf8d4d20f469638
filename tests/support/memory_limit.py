"""Reads a file in a child process whose address space is nearly used up. Only Linux enforces that limit."""

import subprocess
import sys

_READ = """
import pathlib, resource, sys
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]), resource.getrlimit(resource.RLIMIT_AS)[1]))
read(pathlib.Path(sys.argv[1]))
"""


def error_with_little_memory(setup, path, room):
    """Returns the last line of the error of `read(path)`, which `setup` defines, with `room` bytes to spare."""
    command = [sys.executable, "-c", setup + _READ, str(path), str(room)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr.strip().rpartition("\n")[2]
