"""Rules on whether a wheel fits the Python, the NumPy and the C library around it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ortkit.catalog import devices
from ortkit.catalog.releases import releases
from ortkit.planning import candidates, queries
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.records.libraries import Shortfall, is_visual_cpp
from ortkit.remedies import cli_lines
from ortkit.remedies.packages import cure, install_again, without_a_wheel
from ortkit.rules import windows
from ortkit.rules.evidence import Remedy, damage_rows, finding, row, rows, short_listing
from ortkit.util.paths import folder_of, name_of
from ortkit.util.text import listing
from ortkit.util.versions import numbers
from ortkit.vendors.nvidia import catalog

_VITAL_TO_NUMPY = r"numpy\.libs|_multiarray_umath|_umath_linalg"
_DEBIAN_PACKAGES = {"libz.so.1": "zlib1g", "libstdc++.so.6": "libstdc++6", "libgomp.so.1": "libgomp1"}


def no_wheel_for_platform(facts: Facts) -> Iterator[Finding]:
    here = facts.interpreter
    has_gpu_build = queries.offers_provider(facts) or any(f.name == "onnxruntime-gpu" for f in facts.flavours)
    if not devices.named(facts.provider).libraries or has_gpu_build or candidates.has_a_wheel(facts):
        return
    catalogued = [release for release in releases() if release.platform == here.platform]
    pythons = sorted({python for release in catalogued for python in release.pythons}, key=lambda p: (numbers(p), p))
    system = "Jetson" if facts.host.jetson else here.platform
    libc = f", glibc {here.glibc}" if here.glibc else ", without glibc" if here.system == "linux" else ""
    if catalogued:
        glibc = min((release.glibc for release in catalogued if release.glibc), key=numbers, default=None)
        wheels = f"for CPython {listing(pythons)} on {here.platform}" + (f", from glibc {glibc}" if glibc else "")
    else:
        wheels = f"for {listing(release.platform for release in releases())}"
    yield finding(
        "no-wheel-for-platform",
        f"onnxruntime-gpu has no wheel for Python {candidates.python_tag(facts)} on {system}{libc}.",
        [row("python", f"{here.implementation} {here.version}"), row("wheels", wheels)],
        without_a_wheel(facts),
    )


def wrong_platform_build(facts: Facts) -> Iterator[Finding]:
    build, here = facts.build, facts.interpreter
    if build is None:
        return
    foreign = [f"{bad.path}: {bad.detail}" for bad in build.unreadable if bad.outcome == "other architecture"]
    if foreign or (build.extension is None and build.foreign_extensions):
        yield finding(
            "wrong-platform-build",
            f"{facts.label} was installed for another Python or processor than this one.",
            [*rows("found", foreign or build.foreign_extensions), row("python", f"{here.version} on {here.platform}")],
            cure(facts),
        )


def numpy_problem(facts: Facts) -> Iterator[Finding]:
    build, numpy = facts.build, queries.imported(facts, "numpy")
    if build is None:
        return
    if facts.interpreter.module("numpy") is None:
        message = f"{facts.label} needs NumPy, which is not installed."
        yield finding("not-installed", message, [row("python", facts.interpreter.executable)], cure(facts))
    elif numpy and build.supports_numpy_2 is False and queries.has_numpy_2(facts):
        yield finding(
            "numpy-abi",
            f"{facts.label} was built for NumPy 1, but NumPy {numpy.version} is installed.",
            [
                row("found", f"{numpy.label} in {numpy.location}"),
                row("built", f"{name_of(build.extension or '')} for NumPy 1"),
            ],
            cure(facts),
        )
    elif numpy and not (facts.probe and facts.probe.imported):
        is_blamed = facts.probe is not None and "numpy" in f"{facts.probe.error} {facts.probe.log}".lower()
        vital = [d for d in numpy.damage if d.kind != "overwritten" and re.search(_VITAL_TO_NUMPY, d.path)]
        if vital or is_blamed:
            evidence = [row("found", f"{numpy.label} in {numpy.location}"), *damage_rows(numpy.damage)]
            code = "gutted-install" if numpy.damage else "import-failed"
            yield finding(code, f"{numpy.label} can't be imported.", evidence, install_again(facts, numpy))


def system_library_problem(facts: Facts) -> Iterator[Finding]:
    stages = {lookup.soname: lookup.stage for lookup in facts.lookups}
    too_old = [
        short for short in facts.shortfalls if _is_system(short.soname) and stages.get(short.soname) != "optional"
    ]
    if too_old:
        first = too_old[0]
        newest = max(
            (version for short in too_old if short.soname == first.soname for version in short.lacks),
            key=_number,
            default="",
        )
        yield finding(
            "system-libc-too-old",
            f"{name_of(first.needed_by)} needs {newest}, but this {first.soname} is older.",
            rows("lacks", (f"{short.path} has no {short_listing(short.lacks)}" for short in too_old)),
            _newer_system_library(facts, first),
        )
        return
    for lookup in facts.lookups:
        is_overruled = lookup.stage == "import" and facts.probe is not None and facts.probe.imported
        if (
            _is_system(lookup.soname)
            and lookup.path is None
            and lookup.stage in ("import", "load")
            and not is_overruled
        ):
            damaged = lookup.hit
            state = "damaged" if damaged else "not on the loader's path"
            yield finding(
                "system-lib-missing",
                f"{name_of(lookup.needed_by)} needs {lookup.soname}, which is {state}.",
                [row("found", f"{damaged.path}: {damaged.detail}")]
                if damaged
                else rows("tried", (a.path for a in lookup.attempts)),
                _leave_out(facts, damaged.path)
                if damaged and damaged.step == facts.interpreter.library_variable
                else system_package(facts, lookup.soname),
            )
            return


def executable_stack(facts: Facts) -> Iterator[Finding]:
    if (
        facts.build
        and facts.build.refused_stack
        and not (facts.probe and facts.probe.imported and facts.probe.provider_loaded)
    ):
        yield finding(
            "executable-stack",
            f"{facts.label} asks for an executable stack, which glibc {facts.interpreter.glibc} refuses.",
            rows("asks", facts.build.refused_stack),
            cure(facts),
        )


def system_package(facts: Facts, soname: str) -> Remedy:
    if facts.interpreter.system == "windows":
        return windows.install_dll(facts, soname)
    if facts.host.distribution in ("debian", "ubuntu") and soname in _DEBIAN_PACKAGES:
        words: tuple[str, ...] = ("apt-get", "install", "--reinstall", _DEBIAN_PACKAGES[soname])
    elif facts.host.distribution in ("fedora", "rhel", "centos", "rocky", "almalinux", "amzn"):
        words = ("dnf", "install", f"{soname}()(64bit)")
    else:
        return Remedy(f"Install the system package that has {soname}. To check again, run:", cli_lines.doctor(facts))
    return Remedy(
        f"To install {soname}, run:",
        cli_lines.command(facts, *(() if facts.host.user == "root" else ("sudo",)), *words),
    )


def _newer_system_library(facts: Facts, shortfall: Shortfall) -> Remedy:
    if is_visual_cpp(shortfall.soname):
        return windows.install_dll(facts, shortfall.soname)
    if queries.is_among(facts, folder_of(shortfall.path), facts.interpreter.library_path):
        return _leave_out(facts, shortfall.path)
    if shortfall.path.startswith(facts.interpreter.prefix + "/lib/") and facts.interpreter.prefix != "/usr":
        return Remedy(
            "To update this environment's C++ library, run:",
            cli_lines.conda(facts, "libstdcxx-ng>=13", "libgcc-ng>=13"),
        )
    return cure(facts, exclude=facts.build.version if facts.build else None)


def _leave_out(facts: Facts, library: str) -> Remedy:
    return Remedy("To let the system's own copy be found, run:", cli_lines.take_off_path(facts, folder_of(library)))


def _is_system(soname: str) -> bool:
    return not catalog.is_driver(soname) and catalog.product_of(soname) is None


def _number(version: str) -> tuple[int, ...]:
    return numbers(version.rpartition("_")[2])
