"""What takes a process of its own: crashes, forks, exclusive mode and the variables that are read at the start."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from support.raw_cuda import Error

PRELUDE = """
import ctypes, os, resource, subprocess, sys
from support.raw_cuda import *
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda = Cuda()
"""


def run(code, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=60)


def printed(code, **variables):
    """Return the numbers that the code prints."""
    result = run(code, **variables)
    assert result.returncode == 0, result.stderr
    return [int(word) for word in result.stdout.split()]


@pytest.mark.parametrize("access", ["ctypes.string_at(address, 4)", "ctypes.memset(address, 0, 4)"])
def test_the_host_crashes_on_device_memory(access):
    result = run(f"address = cuda.allocate(); print('allocated', flush=True); {access}")
    assert (result.stdout, result.returncode) == ("allocated\n", -signal.SIGSEGV)


def test_the_driver_needs_starting_and_is_lost_in_a_fork():
    statuses = printed("""
        answer = ctypes.byref(ctypes.c_void_p())
        print(cuda.call("cuCtxGetCurrent", answer), cuda.call("cuInit", 0), cuda.call("cuCtxGetCurrent", answer))
        sys.stdout.flush()
        if os.fork() == 0:
            os._exit(cuda.call("cudaMalloc", answer, 4))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert statuses == [Error.NOT_INITIALIZED, Error.NONE, Error.NONE, Error.NOT_INITIALIZED]


def test_in_exclusive_mode_the_first_context_keeps_other_processes_out(tmp_path):
    other = PRELUDE + "sys.exit(cuda.call('cudaSetDevice', 0))"
    program = f"""
        for call in ("cuInit", 0), ("cudaSetDevice", 0):
            cuda.check(*call)
            print(subprocess.run([sys.executable, "-c", {other!r}], timeout=30).returncode)
    """
    assert printed(program, SIM_EXCLUSIVE=str(tmp_path / "lock")) == [Error.NONE, Error.DEVICES_UNAVAILABLE]


@pytest.mark.parametrize(
    "variables", [{"SIM_DEVICES": "0"}, {"CUDA_VISIBLE_DEVICES": ""}, {"CUDA_VISIBLE_DEVICES": "-1"}]
)
def test_no_device(variables):
    assert printed("print(cuda.call('cuInit', 0))", **variables) == [Error.NO_DEVICE]


def test_the_number_and_capability_of_the_devices():
    program = """
        major, minor = 75, 76
        print(cuda.get("cudaGetDeviceCount"), *(cuda.get("cuDeviceGetAttribute", part, 0) for part in (major, minor)))
    """
    assert printed(program, SIM_DEVICES="3", SIM_CAPABILITY="120") == [3, 12, 0]


def test_eager_work_needs_no_wait():
    program = "address = cuda.allocate(); cuda.fill(address, 1, cuda.stream()); print(cuda.read(address))"
    assert printed(program, SIM_EAGER="1") == [1]
