"""Brings ONNX Runtime in, starts the examination, and turns whatever ends that into the journal's last entry."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ortkit.check.report import CheckReport, CheckRequest
from ortkit.errors import DeviceError, InputError, OrtkitError
from ortkit.runtime import loading
from ortkit.runtime.provider_args import read


def steps(request: CheckRequest, folder: Path) -> Iterator[tuple[str, CheckReport] | InputError]:
    """Each step as it begins, with the report so far. The last has no name, or is the fault of the input."""
    report = CheckReport(request.model, request.device)
    try:
        yield "importing ONNX Runtime", report
        device = read(request.device, None, None).device
        report.device = str(device)
        report.onnxruntime = loading.import_onnxruntime(device).__version__
        from ortkit.check.runner import CheckRunner  # only now is it safe to import NumPy

        for step in CheckRunner(request, report, folder).steps():
            yield step, report
    except InputError as error:
        yield error
        return
    except DeviceError as error:
        report.error, report.findings = f"ONNX Runtime cannot run on {report.device}.", error.findings
    except OrtkitError as error:
        report.error = str(error)
    yield "", report
