"""A pytest plugin that lists the tests that were left out, by reason, and in CI makes them fail."""

import collections
import os

import pytest

EXEMPT_MARKERS = ("linux", "hardware")
"""These say that a test is for another machine than the one in CI."""


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not any(map(item.get_closest_marker, EXEMPT_MARKERS)):
        _fail_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    report = (yield).get_result()
    if not any(map(collector.get_closest_marker, EXEMPT_MARKERS)):
        _fail_in_ci(report)


def pytest_terminal_summary(terminalreporter):
    files = collections.defaultdict(collections.Counter)
    for report in terminalreporter.stats.get("skipped", ()):
        files[_reason(report)][report.nodeid.partition("::")[0]] += 1
    if files:
        terminalreporter.section("left out", yellow=True)
    for reason, counts in files.items():
        terminalreporter.line(f"As {reason}:")
        for name, count in sorted(counts.items()):
            terminalreporter.line(f"  {name} ({count})" if count > 1 else f"  {name}")


def _fail_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may leave no test out, but {_reason(report)}."


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")
