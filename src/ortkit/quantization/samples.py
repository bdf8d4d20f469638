"""Reads calibration data of any kind as checked feeds of which one at a time is in memory."""

from __future__ import annotations

import os
import random
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from ortkit.errors import InputError
from ortkit.models import arrays
from ortkit.models.arrays import Feed
from ortkit.onnx_file.graph import Graph

_SUFFIXES = (".npz", ".npy")


class Sample(NamedTuple):
    label: str
    feed: Feed


class _Spooled(NamedTuple):
    label: str
    path: Path


class Samples:
    """The calibration data. Data that is not a list can be read only once, unless it is spooled to disk."""

    def __init__(self, data: object, graph: Graph, folder: Path, to_keep: int, progress: bool) -> None:
        self.notes: list[str] = []
        self._items = self._items_of(data)
        self._graph, self._folder, self._to_keep, self._progress = graph, folder, to_keep, progress
        self._kept: dict[int, tuple[int, object]] = {}
        self._largest: list[tuple[dict[str, tuple[int, ...]], int]] = []
        self.count = 0
        """The number of samples, once they have all been read."""

    @property
    def paths(self) -> list[Path]:
        items = self._items if isinstance(self._items, list) else []
        return [Path(item) for item in items if isinstance(item, (str, os.PathLike))]

    def check_ahead(self, spool: bool) -> None:
        """Finds a bad sample before the work starts, where the data can be read again or may be spooled for that."""
        if isinstance(self._items, list) or spool:
            spooled = []
            for number, sample in enumerate(self.read("Checking")):
                if spool:
                    self._note_shapes(number, sample.feed)
                if not isinstance(self._items, list):
                    spooled.append(self._spool(sample, f"sample-{number}"))
            self._items = spooled or self._items

    def read(self, activity: str) -> Iterator[Sample]:
        is_first, chance, number = not self.count, random.Random(0), -1
        for number, item in enumerate(self._with_bar(self._items, activity)):
            sample = self._load(number, item)
            if is_first:
                _refuse_non_numbers(sample)
                slot = number if number < self._to_keep else chance.randrange(number + 1)  # reservoir sampling
                if slot < self._to_keep:
                    is_lasting = isinstance(self._items, list)
                    self._kept[slot] = number, item if is_lasting else self._spool(sample, f"kept-{slot}")
            yield sample
        self.count = number + 1
        if not self.count:
            raise InputError("the data has no samples: a generator or a reader may have been used up already")

    def kept(self) -> Iterator[Sample]:
        """Returns a few samples from all over the data, and the same ones on every run."""
        if not self.count:
            for _ in self.read("Choosing"):
                pass
        return (self._load(*entry) for entry in self._with_bar(list(self._kept.values()), "Comparing"))

    def largest(self) -> Iterator[Sample]:
        """Returns the samples that no other matches in every dimension. They must have been spooled."""
        assert isinstance(self._items, list)
        return (self._load(number, self._items[number]) for _, number in self._largest)

    def _items_of(self, data: Any) -> Iterable[object]:
        if isinstance(data, (str, os.PathLike)):
            return self._files_in(Path(data)) if os.path.isdir(data) else [data]
        if callable(getattr(data, "get_next", None)):
            return iter(lambda: data.get_next() or None, None)
        if isinstance(data, Mapping):
            return [data]
        if isinstance(data, Iterable) or hasattr(data, "__getitem__"):
            return list(data) if isinstance(data, (list, tuple)) else iter(data)
        raise InputError(f"data must be a folder, an iterable of feeds or a reader, not {type(data).__name__}")

    def _files_in(self, folder: Path) -> list[object]:
        try:
            entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
        except OSError as error:
            raise InputError(f"cannot read {str(folder)!r}: {error.strerror}") from None
        inner = [path for path in entries if os.path.isdir(path)]
        found: list[object] = [path for path in entries if path.suffix.lower() in _SUFFIXES and path not in inner]
        unread = [path.name for path in inner if any(path.glob("*.np[yz]"))]
        remark = f"samples in its folders ({arrays.quoted(unread, 3)}) are not read"
        if not found:
            raise InputError(f"{str(folder)!r} has no .npz or .npy files" + (f", and {remark}" if unread else ""))
        if unread:
            self.notes.append(f"Only the files of {str(folder)!r} itself count: {remark}.")
        return found

    def _load(self, number: int, item: object) -> Sample:
        if isinstance(item, _Spooled):
            return Sample(item.label, arrays.read_arrays(item.path))
        if isinstance(item, (str, os.PathLike)):
            return Sample(repr(os.fspath(item)), arrays.read_feed(item, self._graph))
        label, inputs = f"the sample at index {number}", list(self._graph.required_inputs)
        if len(inputs) == 1 and hasattr(item, "shape"):
            item = {inputs[0]: item}
        if not isinstance(item, Mapping):
            raise InputError(f"{label} is a {type(item).__name__}, not a dict of arrays for {arrays.quoted(inputs)}")
        feed = {name: self._array(label, name, value) for name, value in item.items()}
        arrays.check_feed(feed, self._graph, label)
        return Sample(label, feed)

    def _array(self, label: str, name: str, value: Any) -> Any:
        wanted = self._graph.inputs.get(name)
        try:
            if isinstance(value, list) and wanted:  # which `InferenceSession.run` takes too
                value = numpy.array(value, arrays.dtype_of(wanted.element))
            array = numpy.asarray(value.numpy() if type(value).__name__ == "OrtValue" else value)
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise InputError(f"{label} has {name!r} in a form that NumPy can't read: {error}") from None
        is_text = array.dtype.kind == "O" and wanted and wanted.element == arrays.STRING
        return numpy.asarray(array, str if is_text else array.dtype.newbyteorder("="), order="C")

    def _spool(self, sample: Sample, stem: str) -> _Spooled:
        path = self._folder / f"{stem}.npz"
        with zipfile.ZipFile(path, "w") as archive:  # `numpy.savez` can't store an input that is named `file`
            for name, array in sample.feed.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    numpy.lib.format.write_array(member, array, allow_pickle=False)
        return _Spooled(sample.label, path)

    def _note_shapes(self, number: int, feed: Feed) -> None:
        shapes = {name: array.shape for name, array in feed.items()}
        if not any(_covers(known, shapes) for known, _ in self._largest):
            self._largest = [entry for entry in self._largest if not _covers(shapes, entry[0])] + [(shapes, number)]

    def _with_bar(self, items: Iterable[Any], activity: str) -> Iterator[Any]:
        if not (self._progress and sys.stderr and sys.stderr.isatty()):
            yield from items
            return
        from tqdm import tqdm

        with tqdm(items, activity, unit=" samples", leave=False) as bar:
            yield from bar


def _refuse_non_numbers(sample: Sample) -> None:
    """Raises `InputError` for NaN or infinity. Minus infinity passes, because attention masks are made of it."""
    for name, array in sample.feed.items():
        if array.dtype.kind == "f" and not (highest := array.max(initial=0)) < numpy.inf:
            raise InputError(f"{sample.label} has {'NaN' if numpy.isnan(highest) else 'infinity'} in {name!r}")


def _covers(large: Mapping[str, tuple[int, ...]], small: Mapping[str, tuple[int, ...]]) -> bool:
    return all(
        name in large and len(large[name]) == len(shape) and all(a >= b for a, b in zip(large[name], shape))
        for name, shape in small.items()
    )
