"""Code for the scripts that tests and benchmarks of quantization run in a bed."""

PEAK = """
peak = 1024 * int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
STATIC = """
import glob, numpy
from onnxruntime import quantization

class Reader(quantization.CalibrationDataReader):
    def __init__(self, folder):
        self.feeds = (dict(numpy.load(path)) for path in sorted(glob.glob(folder + "/*.npz")))

    def get_next(self):
        return next(self.feeds, None)

METHODS = {method.name.lower(): method for method in quantization.CalibrationMethod}

def static(model, output, folder, method="minmax", **options):
    quantization.quantize_static(model, output, Reader(folder), calibrate_method=METHODS[method], **options)
"""
HELPERS = """
import json, numpy, onnx, onnxruntime, ortkit
from support import networks

def outputs(model, feed):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)

def error(model, quantized, feed):
    reference, result = (outputs(path, feed)[0].astype("float64") for path in (model, quantized))
    return float(numpy.linalg.norm(result - reference) / numpy.linalg.norm(reference))

def saved_ranges(model, data, **options):
    ortkit.quantize(model, "out.onnx", data, save_ranges="ranges.json", **options)
    return json.load(open("ranges.json"))["tensors"]

def refusal(*arguments, **options):
    try:
        ortkit.quantize(*arguments, **options)
    except ortkit.OrtkitError as error:
        return f"{type(error).__name__}: {error}"
"""
