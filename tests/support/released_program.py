"""A program written against the previous release, which uses each of its public names. It stays as it is.

It prints, as JSON, what each name gave. It runs beside the CPU wheel, in the folder that the test has filled.
"""

import json
import pickle
from pathlib import Path

import numpy
import onnx.parser
import onnxruntime
import torch

import ortkit
import ortkit.compat

CPU = "CPUExecutionProvider"
TOY = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    toy (float[n] x, float[m] past) => (float[1] sum, float[k] present) {
        present = Concat<axis = 0>(past, x)
        sum = ReduceSum(present)
    }""").SerializeToString()
FEED = {"x": numpy.array([1, 2], "float32"), "past": numpy.array([4], "float32")}
TENSORS = {name: torch.from_numpy(array) for name, array in FEED.items()}
LOG = "Failed to load library libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared object"


def attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


def raised(kind, attribute_names, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        copy = pickle.loads(pickle.dumps(error))
        findings = [finding.as_dict() for finding in getattr(copy, "findings", ())]
        return str(copy), isinstance(copy, ValueError), attributes(copy, attribute_names), findings
    raise AssertionError(f"no {kind.__name__}")


def use_session():
    session = pickle.loads(pickle.dumps(ortkit.Session(TOY, onnxruntime.SessionOptions(), [CPU], [{}])))
    session.set_providers([CPU])
    raw = session.io_binding()
    for name, array in FEED.items():
        raw.bind_cpu_input(name, array)
    raw.bind_output("sum")
    session.run_with_iobinding(raw)
    return attributes(session, "device placement"), session.run(None, FEED), session(TENSORS), raw.copy_outputs_to_cpu()


def use_binding():
    total = torch.empty(1)
    with ortkit.Session(TOY).bind({"sum": total}, feedback={"present": "past"}, graph=False, max_graphs=2) as step:
        sums = [step(feed)["sum"].item() for feed in [TENSORS, *[{"x": TENSORS["x"]}] * 5]]
        step.reset()
        step(TENSORS)
        return isinstance(step, ortkit.Binding), sums, total, step.graphs


def use_compat():
    plain, device, shapes = onnxruntime.InferenceSession(TOY, providers=[CPU]), torch.device("cpu"), {"sum": (1,)}
    session = ortkit.compat.CudaSession(plain, device)
    session.allocate_buffers(shapes)
    binding = ortkit.compat.GpuBinding(plain, device, shapes)
    managed = ortkit.compat.GpuBindingManager(plain, device).get_binding(shapes)
    options = ortkit.compat.CudaSession.get_cuda_provider_options(0, False)
    sums = [each.infer(TENSORS)["sum"].item() for each in (session, binding, managed)]
    return sums, options, attributes(binding, "input_names output_names buffer_sharing shape_dict")


def use_unsafe():
    raw = ortkit.unsafe.tensor_at(FEED["x"].ctypes.data, (2,), numpy.float32, device="cpu", owner=FEED)
    return ortkit.Session(TOY, device="cpu")({**FEED, "x": raw})


report = ortkit.diagnose(probe=False, assume_driver="580.95.05", assume_gpu="8.9")
finding = report.findings[0]
samples = [dict(numpy.load(path)) for path in sorted(Path("samples").glob("*.npz"))]
quantized = ortkit.quantize("cnn.onnx", "small.onnx", samples, method="percentile", per_channel=True, progress=False)
results = {
    "Binding": use_binding(),
    "BindingError": raised(
        ortkit.BindingError, "tensor expected received", ortkit.Session(TOY), {**FEED, "x": numpy.ones(2)}
    ),
    "DeviceError": raised(ortkit.DeviceError, "device", ortkit.Session, TOY, device="cuda"),
    "Finding": (
        isinstance(finding, ortkit.Finding),
        attributes(finding, "code severity message evidence remedy advice remedy_for_cmd"),
        ortkit.Finding("no-driver", "error", "message", ("evidence",), "remedy", "advice").as_dict(),
    ),
    "InputError": raised(ortkit.InputError, "", ortkit.diagnose, assume_gpu="potato"),
    "OrtkitError": raised(ortkit.OrtkitError, "", ortkit.unsafe.tensor_at, 0, (2,), numpy.float32),
    "QuantizationReport": (
        isinstance(quantized, ortkit.QuantizationReport),
        attributes(quantized, "files size_before size_after method samples device passes compared errors notes"),
    ),
    "Report": (isinstance(report, ortkit.Report), attributes(report, "ok verdict python provider")),
    "Session": use_session(),
    "available": [ortkit.available(), ortkit.available("cpu")],
    "compat": use_compat(),
    "diagnose": report.as_dict(),
    "explain": [found.as_dict() for found in ortkit.explain(LOG)],
    "preload": ortkit.preload(),
    "quantize": quantized.as_dict(),
    "require": raised(ortkit.DeviceError, "device", ortkit.require, "cuda"),
    "unsafe": use_unsafe(),
}
print(json.dumps(results, default=repr))
