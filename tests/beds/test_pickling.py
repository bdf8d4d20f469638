"""A `Session` that is pickled is made again where it lands. tests/beds/test_ray.py sends one to other nodes."""

import numpy
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import conda
from support.bed import WEBGPU

MAKE = """
import pickle, onnxruntime, ortkit
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.logid = 1, "mine"
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.add_session_config_entry("session.disable_prepacking", "1")
options.add_free_dimension_override_by_name("batch", 3)
session = ortkit.Session("models/add.onnx", options, [("CPUExecutionProvider", {})])
session.label = "kept"
result = open("session.pickle", "wb").write(pickle.dumps(session))
"""
LAND = """
import copy, os, pickle, numpy
with open("session.pickle", "rb") as file:
    os.chdir("/")
    session = copy.deepcopy(pickle.load(file))
options = session.get_session_options()
result = [
    options.intra_op_num_threads, options.logid, options.graph_optimization_level.name,
    options.get_session_config_entry("session.disable_prepacking"), session.get_inputs()[0].shape, session.label,
    float(session({"x": numpy.ones((3, 512), "float32")})["y"].max()),
]
"""
LANDED = [1, "mine", "ORT_ENABLE_BASIC", "1", [3, 512], "kept", 3.0]


def save_model(bed, weight=2, **options):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 512]) for name in "xy")
    weights = numpy_helper.from_array(numpy.full(512, weight, "float32"), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "add", [x], [y], [weights])
    (bed.folder / "models").mkdir(exist_ok=True)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, str(bed.folder / "models/add.onnx"), **options)


@pytest.mark.parametrize("wheels", [["onnxruntime==1.16.3", "numpy<2"], WEBGPU[:1]], ids=["oldest", "newest"])
def test_the_model_and_the_options_travel(make_bed, wheels):
    bed = make_bed("packaging", *wheels)
    save_model(bed, save_as_external_data=True)
    bed.evaluate(MAKE)
    assert bed.evaluate(LAND) == LANDED
    data = next(path for path in (bed.folder / "models").iterdir() if path.suffix != ".onnx")
    data.write_bytes(bytes(data.stat().st_size))
    assert "is missing here or is another file" in bed.script(LAND).stderr
    save_model(bed)
    replacing = "value = onnxruntime.OrtValue.ortvalue_from_numpy(__import__('numpy').ones(512, 'float32'))\n"
    replacing += "options.add_initializer('w', value)\nsession = "
    assert "hold the initializer 'w'" in bed.script(MAKE.replace("session = ", replacing)).stderr
    bed.evaluate(MAKE)
    save_model(bed, weight=5)
    assert bed.evaluate(LAND) == LANDED
    (bed.folder / "models/add.onnx").unlink()
    assert bed.evaluate(LAND) == LANDED


def test_a_gpu_is_required_again_and_auto_on_the_cpu_chooses_again(make_bed):
    bed = make_bed("packaging", *WEBGPU)
    bed.variables.update(conda.software_vulkan())
    landed = bed.evaluate("""
        import pickle, onnxruntime, ortkit
        asked = ortkit.Session("model.onnx", device="webgpu", provider_options={"enableGraphCapture": "1"})
        open("gpu.pickle", "wb").write(pickle.dumps(asked))
        options = onnxruntime.SessionOptions()
        devices = [device for device in onnxruntime.get_ep_devices() if "WebGpu" in device.ep_name]
        options.add_provider_for_devices(devices[:1], {"enableGraphCapture": "1"})
        sessions = [asked, ortkit.Session("model.onnx", options), ortkit.Session("model.onnx")]
        pickles = [*map(pickle.dumps, [*sessions, ortkit.Session("model.onnx", device="cpu")])]
        ortkit.runtime.auto_device.choose = lambda: ortkit.catalog.providers.DEVICES["webgpu"]  # as if it had a GPU
        result = [(*it.placement, it._sess.is_webgpu_graph_capture_enabled()) for it in map(pickle.loads, pickles)]
    """)
    gpu = "WebGpuExecutionProvider"
    assert landed == [[gpu, True], [gpu, True], [gpu, False], ["CPUExecutionProvider", False]]
    error = bed.uninstall("onnxruntime-ep-webgpu").evaluate("""
        import pickle, ortkit
        try:
            pickle.load(open("gpu.pickle", "rb"))
        except ortkit.DeviceError as error:
            sent = pickle.loads(pickle.dumps(error))
            result = sent.device, sent.findings[0].code, sent.findings == error.findings, str(sent) == str(error)
    """)
    assert error == ["webgpu", "provider-unavailable", True, True]
