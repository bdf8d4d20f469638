"""NVIDIA's published wheels. `tools/update_catalog.py` writes wheels.json from the index."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from ortkit.records.plans import Wheel
from ortkit.util.versions import major, numbers
from ortkit.vendors.nvidia.catalog import table


@functools.cache
def published(name: str, platform: str, glibc: str | None) -> tuple[Wheel, ...]:
    """Returns the releases of a wheel that such a system can install, newest first."""
    rows = [row for row in reversed(table("wheels.json")["wheels"]) if row["name"] == name]
    builds = [(row["version"], row["glibc_and_megabytes"].get(platform)) for row in rows]
    return tuple(
        Wheel(name, version, megabytes=build[1])
        for version, build in builds
        if build and numbers(build[0]) <= numbers(glibc)
    )


def toolkits(cuda_major: int) -> list[tuple[str, Mapping[str, str]]]:
    """Returns each release of the CUDA toolkit with the versions of its wheels, newest first."""
    known = table("wheels.json")["toolkits"]
    return [(name, wheels) for name, wheels in reversed(known.items()) if major(name) == cuda_major]
