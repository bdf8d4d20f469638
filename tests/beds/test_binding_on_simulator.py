"""The binding on the simulator's other releases. tests/gpu runs its whole suite on 1.23.2, and the report on 1.32.0."""

import json
import shutil

import pytest

from support import setups
from support.bed import ROOT
from support.binding import assert_suite_passes, run_inside
from support.cudasim import cuda_bed


@pytest.fixture
def bed(tmp_path, release):
    yield cuda_bed(tmp_path, release).with_simulator(SIM_DEVICES=2)
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.mark.parametrize("release", ["1.20.2", "1.29.0"])
def test_the_cases_that_differ_by_release(bed, release):
    """Nearly all name their own `sync`. The rest get the one that differs more between releases."""
    assert_suite_passes(bed, "cuda", "-m", "by_release", setup=setups.simulated(release), ORTKIT_TEST_SYNC="stream")


@pytest.mark.parametrize("release", ["1.23.2"])
def test_the_benchmark_counts_waits_beside_the_peers(bed):
    figures = json.loads(run_inside(bed, ROOT / "benchmarks/streams.py", "--rounds", "1", "--json"))
    costs = figures["costs"]
    assert figures["simulated"]
    assert costs["`run`, with NumPy"]["uploads"] == 2
    assert costs["Upstream's `GpuBindingManager`"]["device_waits"] == 2
    assert costs['`bind()`, `sync="device"`']["device_waits"] <= 1
    for name in "`IOBinding`, two events", '`bind()`, `sync="stream"`':
        assert {field: count for field, count in costs[name].items() if count} == {"kernels": 2}, name
    assert all(row["ratios"]["session(feed)"] > 0 for row in figures["host_times"])


@pytest.mark.parametrize("release", ["1.23.2"])
def test_the_timed_contenders_agree(bed):
    rows = json.loads(run_inside(bed, ROOT / "benchmarks/binding.py", "--device", "cuda", "--rounds", "1", "--json"))
    assert len(rows) >= 8
    assert all({"run", "IOBinding", "GpuBindingManager", "bind"} <= row["ratios"].keys() for row in rows)


@pytest.mark.parametrize("release", ["1.32.0"])
def test_removing_any_one_wait_or_event_fails_a_test(bed):
    failures = json.loads(run_inside(bed, ROOT / "tests/support/mutants.py", ORTKIT_TEST_DEVICE="cuda"))
    assert {name.split(":")[0] for name in failures} >= {"ordering.py", "streams.py", "memory.py", "jax.py"}
    assert [name for name, test in failures.items() if test is None] == []
