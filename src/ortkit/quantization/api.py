"""`quantize`. Importing it needs neither the `quantize` extra nor ONNX Runtime."""

from __future__ import annotations

import contextlib
import errno
import numbers
import os
from pathlib import Path

from ortkit.errors import InputError, OrtkitError
from ortkit.quantization import extras, memory, storage
from ortkit.quantization.report import QuantizationReport
from ortkit.quantization.settings import COMPARED_SAMPLES, Method, Names, NodeFilter, QuantizeSettings, Scheme
from ortkit.runtime import loading, provider_args
from ortkit.util import signals
from ortkit.util.files import StrPath

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OUT_OF_MEMORY = "out of memory: --max-memory keeps a run within a limit, or names what it needs"


def quantize(
    model: StrPath,
    output: StrPath,
    data: object = None,
    *,
    method: str | None = None,
    percentile: float | None = None,
    bins: int | None = None,
    device: str = "auto",
    max_memory: int | str | None = None,
    ranges: StrPath | None = None,
    save_ranges: StrPath | None = None,
    format: str = "qdq",
    activation_type: str = "int8",
    weight_type: str = "int8",
    per_channel: bool = False,
    reduce_range: bool = False,
    symmetric_activations: bool = False,
    symmetric_weights: bool | None = None,
    op_types: Names = None,
    exclude_op_types: Names = None,
    nodes: Names = None,
    exclude_nodes: Names = None,
    preprocess: bool = False,
    external_data: bool = False,
    compare: int = COMPARED_SAMPLES,
    progress: bool = True,
) -> QuantizationReport:
    """Quantizes a model statically, in memory that does not depend on the number of samples.

    `data` is a folder of `.npz` or `.npy` files, any iterable of feeds, or a `CalibrationDataReader`. `method` is
    `minmax`, the default, `entropy` or `percentile`. Each keyword is the option of `ortkit quantize` with that name.
    `output` appears whole or not at all. Raises `InputError` for a bad model, sample or option, `DeviceError` if the
    device can't be had, and `OrtkitError` for any other failure.
    """
    if data is None and ranges is None:
        raise InputError("give samples with --data, or saved ranges with --ranges")
    if ranges is not None and save_ranges is not None:
        raise InputError("--ranges takes the place of calibration, so --save-ranges has nothing to save")
    if not isinstance(compare, numbers.Integral) or compare < 0:
        raise InputError(f"--compare must be a number of samples, not {compare!r}")
    symmetry = symmetric_activations, symmetric_weights
    settings = QuantizeSettings(
        method=None if (method, percentile, bins) == (None, None, None) else Method.of(method, percentile, bins),
        scheme=Scheme(format, activation_type, weight_type, per_channel, reduce_range, *symmetry).checked(),
        node_filter=NodeFilter.of(op_types, exclude_op_types, nodes, exclude_nodes),
        device=device,
        max_memory=None if max_memory is None else memory.parse_size(max_memory),
        preprocess=preprocess,
        external_data=external_data,
        compare=int(compare),
        progress=progress,
    )
    source, destination = _file("the model", model), _file("the output", output)
    saved = None if ranges is None else _file("--ranges", ranges)
    to_save = None if save_ranges is None else _file("--save-ranges", save_ranges)
    if destination.suffix.lower() == ".ort":
        raise InputError(f"the output is an ONNX model, which ONNX Runtime would not load from {destination.name!r}")
    with signals.deferred():  # an import that is interrupted looks like a broken package
        _load_libraries(settings)
        from ortkit.quantization.job import Job, Paths

    allocation = memory.unfragmented() if settings.max_memory else contextlib.nullcontext()
    with signals.unwinding(), storage.scratch() as folder, allocation:
        try:
            return Job(Paths(source, destination, saved, to_save), data, settings, folder).run()
        except (MemoryError, OSError) as error:
            if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
                raise OrtkitError(_OUT_OF_MEMORY) from None
            if error.errno not in _NO_ROOM:
                raise
            raise OrtkitError(
                f"cannot write in {str(folder.parent)!r}: {error.strerror}. Give TMPDIR more room"
            ) from None


def _file(role: str, path: object) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"{role} must be the path of a file, not a {type(path).__name__}")
    text = os.fspath(path)
    if not os.path.basename(text) or "\0" in text:
        raise InputError(f"{role} must be the path of a file, not {text!r}")
    return Path(text)


def _load_libraries(settings: QuantizeSettings) -> None:
    """Imports onnx and ONNX Runtime ahead of the modules that need them, so that a fault gets a diagnosis."""
    extras.require("quantization", extras.EXTRA)
    if settings.preprocess:
        extras.require("pre-processing", ["sympy"])
    loading.import_onnxruntime(provider_args.resolve("cpu" if settings.device == "auto" else settings.device))
    for module in ("onnx", "onnxruntime.quantization"):
        extras.imported(module)
