"""Every copy of NVIDIA's libraries that could serve a build, and whether it is fit to."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ortkit.collect.dependencies import ZLIBWAPI, lacking, needs_zlibwapi
from ortkit.native import Binary, markers
from ortkit.native.loader import Loader, Place, identity, names_in, real_file
from ortkit.records.libraries import Copy, Lookup, Problem
from ortkit.vendors.nvidia import catalog

_PREFIXES = ("libcu", "libn", "cu", "nv")
"""A quick first test, since a system folder has thousands of files."""


def find_copies(loader: Loader, users: Sequence[Binary], only: Collection[str] | None = None) -> tuple[Copy, ...]:
    """`users` are the binaries that the libraries must serve; their symbols are looked up in each copy.

    `only` makes it quick: it narrows the search to some sonames, and the look-ups to those with several copies.
    """
    files: dict[tuple[str, object], tuple[str, Place]] = {}
    for place in loader.places():
        for soname in _sonames_in(place.folder) if only is None else only:
            path = os.path.join(place.folder, soname)
            if os.access(path, os.F_OK):
                files.setdefault((soname, _whereabouts(path)), (path, place))
    sonames = dict.fromkeys([*(soname for soname, _ in files), *(only or _linked_by(users))])
    linked = {soname for user in users for soname in user.needed}
    defaults = {name: loader.locate(name, users[-1:], "load" if name in linked else "first use") for name in sonames}
    for soname, lookup in defaults.items():
        if lookup.hit:  # a run path, or an earlier load, can lead to a folder that is none of the usual places
            folder = os.path.dirname(lookup.hit.path)
            place = Place(folder, lookup.hit.step, folder)
            files.setdefault((soname, _whereabouts(lookup.hit.path)), (lookup.hit.path, place))
    rivals = Counter(soname for soname, _ in files)
    described = (
        _describe(loader, users if only is None or rivals[soname] > 1 else (), defaults[soname], *file)
        for (soname, _), file in files.items()
    )
    return tuple(filter(None, described))


def cudnn_kernels(loader: Loader, cudnn: str, soname: str) -> Binary | None:
    """The part beside libcudnn that tells its release, its CUDA and its GPUs."""
    parts = (part for part in catalog.cudnn_parts_for_conv(soname) if "cudnn_ops" in part)
    return next((loader.try_open(beside(cudnn, part)) for part in parts), None)


def beside(library: str, name: str) -> str:
    here = os.path.join(os.path.dirname(library), name)
    return here if os.path.lexists(here) else os.path.join(os.path.dirname(real_file(library)), name)


def _whereabouts(library: str) -> object:
    """Its real folder. The file's own identity would not do: hard links to it have other neighbours."""
    return identity(os.path.dirname(real_file(library)))


def _sonames_in(folder: str) -> list[str]:
    names = (name for name in names_in(folder) if name.lower().startswith(_PREFIXES) and catalog.family_of(name))
    return sorted(name if ".so." in name else catalog.proper_name(name) or name for name in names)


def _linked_by(users: Sequence[Binary]) -> list[str]:
    return catalog.in_load_order(soname for user in users for soname in user.needed)


def _describe(loader: Loader, users: Sequence[Binary], default: Lookup, path: str, place: Place) -> Copy | None:
    soname, attempt = default.soname, loader.examine(place.origin, path)
    copy = Copy(soname, path, place.origin, place.home, cuda_major=catalog.cuda_major_of(soname))
    if default.hit and _whereabouts(default.hit.path) == _whereabouts(path):
        copy = copy._replace(reach="loaded" if default.hit.step == "loaded" else "default")
    if attempt.outcome != "found":
        return copy.with_problem(Problem.UNREADABLE, attempt.detail or attempt.outcome)
    library = loader.open(path)
    if library.soname and library.soname != soname:
        is_alias = catalog.soname_major(soname) == catalog.soname_major(library.soname)  # libcublas.so.12.9
        return None if is_alias else copy.with_problem(Problem.MISNAMED, f"really {library.soname}")
    copy = copy._replace(version=loader.version_of(library))
    if problem := next(_problems(loader, users, soname, library), None):
        copy = copy.with_problem(*problem)
    if catalog.product_of(soname) == "cudnn" and (kernels := cudnn_kernels(loader, path, soname)):
        return copy._replace(version=loader.version_of(kernels), cuda_major=markers.compiled_by_cuda(kernels))
    return copy


def _problems(loader: Loader, users: Sequence[Binary], soname: str, library: Binary) -> Iterator[tuple[Problem, str]]:
    for user in users:
        yield from ((Problem.MISSING_SYMBOL, f"lacks {symbol}") for symbol in lacking(user, soname, library))
    if catalog.product_of(soname) == "cudnn" and (named := markers.cudnn_parts(library)):
        essential = catalog.cudnn_parts_for_conv(soname)
        for part in (*essential, *(catalog.cudnn_part(soname, name) for name in named)):
            outcome = loader.examine("", beside(library.path, part)).outcome
            if outcome == "damaged" or (outcome != "found" and part in essential):
                yield Problem.MISSING_PART, f"its {part} is {outcome}"
    if catalog.product_of(soname) == "cudnn" and needs_zlibwapi(loader, library):
        found = loader.locate(ZLIBWAPI, [library], "first use").path or loader.try_open(beside(library.path, ZLIBWAPI))
        if not found:
            yield Problem.MISSING_ZLIBWAPI, f"without {ZLIBWAPI}"
