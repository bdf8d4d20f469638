"""`ortkit quantize`."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Iterator

from ortkit.quantization import settings
from ortkit.quantization.api import quantize
from ortkit.quantization.report import OutputError, QuantizationReport
from ortkit.util.text import aligned, count, listing, printable

_LARGE_ERROR = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL -o OUT --data DIR [options]"
    parser.epilog = "Exit status: 0 if the model was written, 1 if the device or the quantizer failed, 2 for bad input."
    parser.argument_default = argparse.SUPPRESS  # the defaults are those of `quantize`
    parser.add_argument("model", metavar="MODEL", help="a float model")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write the quantized one")
    parser.add_argument(
        "--data", metavar="DIR", help="a folder with a .npz file for each sample, or .npy for one input"
    )
    parser.add_argument(
        "--compare",
        metavar="N",
        type=int,
        help=f"measure the error on so many of the samples (default: {settings.COMPARED_SAMPLES})",
    )
    parser.add_argument("--no-progress", dest="progress", action="store_false", help="no progress bar on a terminal")
    parser.add_argument("--json", action="store_true", default=False, help="print one JSON document")

    add = parser.add_argument_group("calibration").add_argument
    add("--method", type=str.lower, choices=settings.METHODS, help="default: minmax")
    add("--percentile", metavar="P", type=float, help=f"of the magnitudes to keep (default: {settings.PERCENTILE})")
    add("--bins", metavar="N", type=int, help=f"for entropy, which clips only above the default of {settings.LEVELS}")
    add("--device", metavar="NAME", help="cuda, cuda:1, webgpu, cpu, ... (default: the GPU if there is one)")
    add("--max-memory", metavar="SIZE", help="keep the process within this, such as 2G, or say what it needs")
    add("--save-ranges", metavar="FILE", help="also write the ranges")
    add("--ranges", metavar="FILE", help="use saved ranges; --data then only serves to measure the error")

    add = parser.add_argument_group("the quantized model").add_argument
    add("--format", type=str.lower, choices=settings.FORMATS, help="default: qdq")
    add("--activation-type", metavar="TYPE", help=f"{', '.join(settings.ACTIVATION_TYPES)} (default: int8)")
    add("--weight-type", metavar="TYPE", help=f"{', '.join(settings.WEIGHT_TYPES)} (default: int8)")
    add("--per-channel", action="store_true", help="a scale for each channel of a weight")
    add("--reduce-range", action="store_true", help="weights of 7 bits, for x86 processors without VNNI")
    add("--symmetric-activations", action="store_true", help="center their ranges on zero, as TensorRT needs")
    add("--symmetric-weights", action=argparse.BooleanOptionalAction, help="default: those of a signed type are")
    add("--preprocess", action="store_true", help="first infer shapes, fold constants and fuse nodes")
    add("--external-data", action="store_true", help="put the weights in OUT.data, as is always done above 2 GB")

    add = parser.add_argument_group("what to quantize", "Each takes names with commas, and is repeatable.").add_argument
    add("--op-types", metavar="NAMES", action="append", help="only these operators, such as Conv,MatMul")
    add("--exclude-op-types", metavar="NAMES", action="append", help="not these operators")
    add("--nodes", metavar="NAMES", action="append", help="only these nodes")
    add("--exclude-nodes", metavar="NAMES", action="append", help="not these nodes")


def run(options: argparse.Namespace) -> int:
    report = quantize(**{name: value for name, value in vars(options).items() if name not in ("run", "json")})
    print(json.dumps(report.as_dict(), indent=2) if options.json else "\n".join(map(printable, _lines(report))))
    return 0


def _lines(report: QuantizationReport) -> Iterator[str]:
    before, after = report.size_before, report.size_after
    yield f"Wrote {listing(report.files)}: {_size(after)}, from {_size(before)} ({after / before:.0%})."
    place = f"on {report.device}" if report.device else "saved earlier"
    passes = f", in {report.passes} passes" if report.passes > 1 else ""
    yield f"Ranges by {report.method} from {count(report.samples, 'sample')}, {place}{passes}."
    if report.errors:
        yield from ("", f"Error against the float model, on {count(report.compared, 'sample')}:")
        yield from aligned(("", name, _error(error)) for name, error in report.errors.items())
    if any(_LARGE_ERROR < error.relative < math.inf for error in report.errors.values() if error.differing is None):
        yield "That is large. Try --per-channel, --reduce-range, --activation-type int16 or fewer --op-types."
    if report.notes:
        yield from ("", *(f"Note: {note}" for note in report.notes))


def _error(error: OutputError) -> str:
    if error.differing is not None:
        return f"{error.differing:.2%} of its elements differ"
    if error.largest == math.inf:
        return "no measure: the shapes differ, or only one side is finite"
    return f"{error.relative:.2%} of its norm, and at most {error.largest:.3g} in an element"


def _size(size: int) -> str:
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    return next((f"{size / unit:.1f} {name}" for unit, name in units if size >= unit), f"{size} bytes")
