"""Runs one quantization, from the float model to the report."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ortkit.errors import InputError
from ortkit.models.read import read_model
from ortkit.quantization import (
    calibration,
    comparison,
    external_weights,
    extras,
    memory,
    preparation,
    quantizer,
    ranges,
    selection,
    storage,
)
from ortkit.quantization.budget import Budget
from ortkit.quantization.ranges import Ranges
from ortkit.quantization.report import QuantizationReport
from ortkit.quantization.samples import Samples
from ortkit.quantization.sessions import Sessions
from ortkit.quantization.settings import Method, QuantizeSettings


class Paths(NamedTuple):
    model: Path
    output: Path
    ranges: Path | None
    save_ranges: Path | None


class Job:
    """One quantization, in the scratch folder `folder`. The constructor checks all that is quick to check."""

    def __init__(self, paths: Paths, data: object, settings: QuantizeSettings, folder: Path) -> None:
        self._paths, self._settings, self._folder = paths, settings, folder
        structure = read_model(paths.model)
        self._model_files = [paths.model, *(paths.model.parent / name for name in structure.external_files())]
        graph = structure.graph
        graph = graph._replace(inputs={n: type for n, type in graph.inputs.items() if n not in graph.initializers})
        self._samples = None if data is None else Samples(data, graph, folder, settings.compare, settings.progress)
        self._notes = list(self._samples.notes) if self._samples else []
        storage.check_destinations(
            [paths.output, storage.data_file(paths.output), *filter(None, [paths.save_ranges])],
            [*self._model_files, *filter(None, [paths.ranges]), *(self._samples.paths if self._samples else [])],
        )
        self._saved = self._read_ranges(paths.ranges) if paths.ranges else None
        self._method = self._saved.method if self._saved else settings.method or Method("minmax")
        quantizer.check_types(settings.scheme)
        if settings.preprocess:
            extras.imported(preparation.SYMBOLIC_INFERENCE)
        self._sessions = Sessions(paths.model, folder, frugal=settings.max_memory is not None)
        self._device = self._sessions.start("cpu" if self._saved and settings.device == "auto" else settings.device)

    def run(self) -> QuantizationReport:
        limit = self._settings.max_memory
        if self._samples:
            self._samples.check_ahead(spool=limit is not None)
        original = external_weights.load_without_weights(self._paths.model, self._folder)
        model = preparation.prepared(original, self._settings.scheme, self._notes)
        budget = Budget(limit, self._samples, self._sessions, self._device) if limit else None
        if self._settings.preprocess:
            self._groups(model, selection.tensors_of(model.graph, model.graph.node), budget)  # only to refuse at once
            model = preparation.preprocessed(model, self._sessions, self._notes)
            memory.trim()
        model = preparation.typed(model, self._sessions, self._device)
        nodes = selection.chosen_nodes(model.graph, self._settings.node_filter, self._notes)
        found, passes = self._ranges(model, nodes, budget)
        files = self._write(model, selection.with_ranges(model.graph, nodes, found.tensors, self._notes), found)
        memory.trim()
        samples = self._samples.kept() if self._samples else ()
        compared, errors = comparison.compare(original, files[0], samples, self._sessions, self._device)
        report = QuantizationReport(
            files=tuple(str(self._paths.output.parent / file.name) for file in files),
            size_before=sum(file.stat().st_size for file in self._model_files),
            size_after=sum(file.stat().st_size for file in files),
            method=found.method.name,
            samples=found.samples,
            device=None if self._saved else self._device,
            passes=passes,
            compared=compared,
            errors=errors,
            notes=(*self._notes, *(budget.overrun() if budget else ())),
        )
        storage.publish(files, self._paths.output.parent)
        return report

    def _read_ranges(self, path: Path) -> Ranges:
        saved, asked = ranges.load(path, ranges.fingerprint(self._model_files)), self._settings.method
        if asked not in (None, saved.method):
            raise InputError(f"{str(path)!r} was made by {saved.method}, not by {asked}: leave --method out")
        return saved

    def _groups(self, model: Any, tensors: list[str], budget: Budget | None) -> list[list[str]]:
        return budget.groups(model, tensors, self._method.can_clip and not self._saved) if budget else [tensors]

    def _ranges(self, model: Any, nodes: list[Any], budget: Budget | None) -> tuple[Ranges, int]:
        """Returns the ranges, saved or calibrated, and the number of passes over the samples that they took."""
        if self._paths.save_ranges:  # they should serve for another choice of nodes too
            nodes = [*nodes, *(node for node in model.graph.node if node.op_type in selection.USUAL_OPERATORS)]
        wanted = calibration.origins(model.graph, selection.tensors_of(model.graph, nodes))
        groups = self._groups(model, list(dict.fromkeys(origin.tensor for origin in wanted.values())), budget)
        if self._saved:
            return self._saved, 0
        assert self._samples
        if self._method.bins and not self._method.can_clip:
            self._notes.append(
                f"With {self._method.bins} bins, as in ONNX Runtime, entropy has one candidate, the whole range:"
                " --bins 2048 lets it clip."
            )
        found = calibration.calibrate(model, wanted, groups, self._samples, self._method, self._sessions, self._device)
        if self._paths.save_ranges:
            draft = self._draft("ranges", self._paths.save_ranges)
            ranges.save(found, draft, ranges.fingerprint(self._model_files))
            storage.publish([draft], self._paths.save_ranges.parent)
        return found, len(groups)

    def _write(self, model: Any, nodes: list[Any], found: Ranges) -> list[Path]:
        result = quantizer.quantized(
            external_weights.with_weights(model, self._folder), nodes, found.tensors, self._settings.scheme
        )
        return external_weights.save(result, self._draft("quantized", self._paths.output), self._settings.external_data)

    def _draft(self, kind: str, destination: Path) -> Path:
        (self._folder / kind).mkdir()
        return self._folder / kind / destination.name
