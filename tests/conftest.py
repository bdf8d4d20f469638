import itertools
import os
import shutil
import sys

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("UV_SYSTEM_CERTS", "1")

from support.bed import Bed, run  # noqa: E402 - only now are its assertions rewritten
from support.conda import CACHE  # noqa: E402

UV_CACHE, LEAST_FREE = CACHE / "uv", 15e9
os.environ["UV_CACHE_DIR"] = str(UV_CACHE)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


if sys.platform == "win32":  # these build with a C compiler for Linux, or drive its terminals and Wine
    collect_ignore = [
        "beds",
        "unit/test_binaries.py",
        "unit/test_loader.py",
        "unit/test_command.py",
        "unit/test_launch.py",
    ]


def pytest_collection_modifyitems(items):
    if sys.platform == "win32":
        items[:] = [item for item in items if not item.get_closest_marker("linux")]
    for item in items:
        if item.path.parent.name == "beds":
            item.add_marker(pytest.mark.testbed)


@pytest.fixture(autouse=True)
def room_on_the_disk(request):
    """All the wheels together take 40 GB. Environments that exist lose nothing when the cache goes."""
    if (
        request.node.get_closest_marker("testbed")
        and UV_CACHE.exists()
        and shutil.disk_usage(UV_CACHE).free < LEAST_FREE
    ):
        run("uv", "cache", "clean")


@pytest.fixture
def make_bed(tmp_path):
    numbers = itertools.count()
    yield lambda *requirements, **options: Bed.with_uv(tmp_path / f"bed{next(numbers)}", *requirements, **options)
    shutil.rmtree(tmp_path, ignore_errors=True)  # where files can't be hard-linked, a bed takes gigabytes
