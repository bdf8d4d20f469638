"""These tests need ONNX Runtime and PyTorch in their own process, so tests/beds and tests/gpu run them in a bed.

To run them in an environment that has both: `ORTKIT_TEST_DEVICE=cpu pytest tests/binding`.
`ORTKIT_TEST_SYNC=stream` puts the sessions that name no `sync` in stream order.
"""

import gc
import importlib.util
import os

import pytest

DEVICE = os.environ.get("ORTKIT_TEST_DEVICE")
collect_ignore_glob = [] if DEVICE else ["test_*.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*devices): applies only to these devices")
    config.addinivalue_line("markers", "releases(first=, before=): applies only to these releases of ONNX Runtime")
    config.addinivalue_line("markers", "library(name): applies only where this library is installed")
    config.addinivalue_line("markers", "simulated: applies only on the simulated GPU, which counts and steers work")
    config.addinivalue_line("markers", "two_gpus: applies only where there are two")
    config.addinivalue_line("markers", "by_release: takes another path, or once failed, on some CUDA releases")


def pytest_collection_modifyitems(config, items):
    if DEVICE:
        config.hook.pytest_deselected(items=[item for item in items if not _applies(item)])
        items[:] = filter(_applies, items)


def _applies(item):
    from support import simulated_gpu
    from support.tensors import GPUS, RELEASE

    spans = [
        (mark.kwargs.get("first", (0,)), mark.kwargs.get("before", (99,))) for mark in item.iter_markers("releases")
    ]
    return (
        all(DEVICE in mark.args for mark in item.iter_markers("on"))
        and all(first <= RELEASE < before for first, before in spans)
        and all(importlib.util.find_spec(mark.args[0]) for mark in item.iter_markers("library"))
        and (simulated_gpu.IS_ACTIVE or not item.get_closest_marker("simulated"))
        and (GPUS >= 2 or not item.get_closest_marker("two_gpus"))
    )


@pytest.fixture(params=["session(feed)", "bind"])
def make_call(request):
    """Turns a model's text into either kind of call."""
    from support.tensors import session_of

    return lambda text: session_of(text).bind() if request.param == "bind" else session_of(text)


@pytest.fixture
def side():
    """Runs the test on a PyTorch stream that is not the default one."""
    import torch

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield torch.cuda.current_stream()


@pytest.fixture
def first_gpu_afterwards():
    """ONNX Runtime makes a session's GPU current when that session ends."""
    import torch

    yield
    gc.collect()
    torch.cuda.set_device(0)
