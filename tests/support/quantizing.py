"""Code for scripts that run in a bed, beside ONNX Runtime's own quantization."""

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
