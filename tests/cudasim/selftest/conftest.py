"""These tests need the simulator in their own process, so tests/beds/test_simulator.py starts one for them."""

import pytest

from support import simulated_gpu

collect_ignore_glob = [] if simulated_gpu.IS_ACTIVE else ["test_*.py"]


@pytest.fixture
def cuda():
    """Yield the simulator's C functions, with device 0 current, and leave no work or error for the next test."""
    from support.raw_cuda import Cuda

    cuda = Cuda()
    cuda.check("cudaSetDevice", 0)
    yield cuda
    for device in 1, 0:
        cuda.check("cudaSetDevice", device)
        cuda.call("cudaDeviceSynchronize")
    cuda.call("sim_recover")


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """Return a function that returns the test's faults so far, each as its code and message."""
    log = tmp_path / "faults"
    log.touch()
    monkeypatch.setenv("SIM_LOG", str(log))
    return lambda: log.read_text().splitlines()
