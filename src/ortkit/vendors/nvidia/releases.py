"""The wheels of onnxruntime-gpu. `tools/update_catalog.py` writes releases.json from the wheels themselves."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ortkit.records.libraries import Needs
from ortkit.util.versions import numbers
from ortkit.vendors.nvidia import catalog


class Release(NamedTuple):
    """One release for one platform."""

    version: str
    platform: str
    pythons: tuple[str, ...]
    """Such as `3.12`, or `3.13t` for the free-threaded build."""
    glibc: str | None
    megabytes: int
    needs: Needs
    tensorrt: tuple[str, ...]
    requires: tuple[str, ...]
    supports_numpy_2: bool
    executable_stack: bool
    feed: str | None = None
    """The index that has it, if not the default one."""
    avoid: str | None = None

    @property
    def system(self) -> str:
        return self.platform.partition("-")[0]


@functools.cache
def releases() -> tuple[Release, ...]:
    """Returns the default index's builds, then those of the vendor's feed, each newest first."""
    vendor = catalog.table("vendor.json")
    default = [_release(row, vendor["avoid"]["releases"]) for row in catalog.table("releases.json")["wheels"]]
    feed = [
        _for_cuda(release, build["cuda"], vendor["feed_builds"]["index"].format(**build))
        for build in vendor["feed_builds"]["builds"]
        for release in default
        if release.version == build["version"]
    ]
    return tuple(sorted(default + feed, key=lambda r: (r.feed is None, numbers(r.version)), reverse=True))


def _release(row: dict[str, Any], avoid: dict[str, str]) -> Release:
    return Release(
        version=row["version"],
        platform=row["platform"],
        pythons=tuple(row["pythons"]),
        glibc=row["glibc"],
        megabytes=row["megabytes"],
        needs=Needs(row["cuda"], tuple(row["linked"]), tuple(row["first_use"]), tuple(row["gpu_targets"])),
        tensorrt=tuple(row["tensorrt"]),
        requires=tuple(row["requires"]),
        supports_numpy_2=row["supports_numpy_2"],
        executable_stack=row["executable_stack"],
        avoid=avoid.get(row["version"]),
    )


def _for_cuda(release: Release, cuda_major: int, index: str) -> Release:
    def translate(soname: str) -> str:
        family = catalog.family_of(soname)
        return family.soname(cuda_major, release.system) if family and family.follows_cuda else soname

    needs = Needs(cuda_major, tuple(map(translate, release.needs.linked)), (), release.needs.gpu_targets)
    return release._replace(needs=needs, feed=index)
