"""Takes the steps of a check: first the CPU, for inputs that work and the results to expect, and then the device."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime

from ortkit.check import inputs, placement, timing, trace
from ortkit.check.bound_timing import BoundCall, why_not_timed
from ortkit.check.comparison import Comparison
from ortkit.check.dataflow import Dataflow
from ortkit.check.report import CALL_MODES, CallMode, CheckReport, CheckRequest
from ortkit.errors import OrtkitError
from ortkit.models.arrays import Feed
from ortkit.models.read import load_error, message_of
from ortkit.runtime.session import Session

_FATAL = 4
_LACKS_A_KERNEL = ("NOT_IMPLEMENTED", "Provider type for", "is not a registered function/op")


class CheckRunner:
    def __init__(self, request: CheckRequest, report: CheckReport, folder: Path) -> None:
        self._request, self._report, self._folder = request, report, folder
        self._flow = Dataflow(request.graph)
        self._comparison = Comparison(self._flow, report.device, request.functions)
        self._feed: Feed = {}
        self._expected: dict[str, Any] = {}
        """The CPU's results, if it can run the model."""

    def steps(self) -> Iterator[str]:
        """Fills the report in, and names each step before it is taken."""
        yield from self._on_the_cpu()
        yield from self._on_the_device()

    def _on_the_cpu(self) -> Iterator[str]:
        yield "loading the model on the CPU"
        try:
            session = self._load("cpu", onnxruntime.SessionOptions())
        except Exception as error:
            if self._report.device == "cpu" or not any(words in str(error) for words in _LACKS_A_KERNEL):
                raise self._load_error(error) from None
            self._report.untimed["cpu"] = f"the CPU can't run this model: {message_of(error)}"
            return
        yield "running the model on the CPU"
        self._expected = self._find_inputs(session)
        self._comparison.learn_what_varies(self._expected, _run(session, self._feed))
        with contextlib.suppress(Exception):  # these inputs are not the user's, so they may fail
            self._comparison.learn_what_is_unstable(self._expected, _run(session, inputs.perturbed(self._feed)))
        yield "timing the model on the CPU"
        self._time("cpu", functools.partial(session.run, None, self._feed))

    def _on_the_device(self) -> Iterator[str]:
        report, options = self._report, onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(self._folder / "trace")
        try:
            yield f"loading the model on {report.device}"
            session = self._load(report.device, options)
            yield f"running the model on {report.device}"
            results = _run(session, self._feed) if self._expected else self._find_inputs(session)
        except OrtkitError:
            raise
        except Exception as error:
            failure = OrtkitError(f"The model runs on the CPU, but fails on {report.device}: {message_of(error)}")
            raise (failure if self._expected else self._load_error(error)) from None
        options.enable_profiling = False  # or the session that captures a graph would be slowed by it
        kernels = trace.read(session.end_profiling())
        report.placement, report.cpu_nodes = placement.summarize(session, kernels, self._flow)
        report.copies = placement.copies(kernels)
        report.outputs = self._comparison.judge(results, self._expected)

        yield f"timing the model on {report.device}"
        self._time("run", functools.partial(session.run, None, self._feed))
        for mode in CALL_MODES[2:]:
            yield f"timing the {mode} call"
            try:
                self._time_bound(mode, session, results)
            except Exception as error:
                report.untimed[mode] = why_not_timed(error, report)

    def _time_bound(self, mode: CallMode, session: Session, results: dict[str, Any]) -> None:
        """Times a binding's call. Raises if its results differ from those of `run`, so that it is not recommended."""
        with session.bind(graph=mode == "captured") as binding:
            call = BoundCall(session, binding, self._feed)
            measured = timing.measure(call, self._request.seconds)
            judged = self._comparison.judge(call.results(), results)
            if wrong := [output.name for output in judged if output.verdict == "differs"]:
                raise OrtkitError(f"its output {wrong[0]!r} is not that of a plain run")
            if mode == "captured" and not binding.graphs:
                raise OrtkitError("the model computes nothing to capture")
        self._report.timings[mode] = measured

    def _time(self, mode: CallMode, call: timing.Call) -> None:
        self._report.timings[mode] = timing.measure(call, self._request.seconds)

    def _find_inputs(self, session: Session) -> dict[str, Any]:
        """Finds inputs on which the model runs, and returns its results for them."""
        run = functools.partial(_run, session)
        self._feed, self._report.inputs, results = inputs.find(self._request, self._flow, run)
        return results

    def _load(self, device: str, options: Any) -> Session:
        options.log_severity_level = _FATAL  # a warning in each run would be timed with it
        onnxruntime.set_seed(1)  # from 0, the first two runs would draw the same numbers
        return Session(self._request.model, options, device=device)

    def _load_error(self, error: Exception) -> Exception:
        return load_error(self._request.model, error, self._report.onnxruntime)


def _run(session: Session, feed: Feed) -> dict[str, Any]:
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed)))
