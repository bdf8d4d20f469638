"""Has ONNX Runtime's quantizer write the model from our ranges, whichever release it is."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy
import onnx
import onnxruntime
from onnxruntime.quantization.calibrate import TensorData
from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.quantization.quant_utils import QuantizationMode, QuantType, add_infer_metadata

from ortkit.errors import InputError, OrtkitError
from ortkit.logs.text import gist
from ortkit.quantization import graphs
from ortkit.quantization.ranges import Range
from ortkit.quantization.sessions import silence_logging
from ortkit.quantization.settings import Scheme
from ortkit.runtime import ort_compat

_QUANTIZERS = {"qdq": QDQQuantizer, "qoperator": ONNXQuantizer}
_TYPES = {member.name[1:].lower(): member for member in QuantType}
_OPSET_WITH_4_AND_16_BITS = 21
_HAVE_THEIR_OWN_SCALE = ("Add", "Conv", "Gemm", "MatMul", "Mul")


def check_types(scheme: Scheme) -> None:
    for name in (scheme.activation_type, scheme.weight_type):
        if name not in _TYPES:
            raise InputError(f"the quantizer of ONNX Runtime {onnxruntime.__version__} has no {name}: upgrade it")


def quantized(model: Any, nodes: Sequence[Any], ranges: Mapping[str, Range | None], scheme: Scheme) -> Any:
    """Returns the quantized model. `model` must hold its weights, and is consumed."""
    chosen, operators = {node.name for node in nodes}, {node.op_type for node in nodes}
    readers = _add_identity_readers(model.graph)
    chosen -= set(_indispensable_clamps(model.graph, ranges, scheme))
    types = graphs.float_activations(model.graph)
    extras = {"ActivationSymmetric": scheme.symmetric_activations, "WeightSymmetric": scheme.symmetric_weights}
    extras["UseQDQContribOps"] = not scheme.has_8_bits and graphs.opset(model) < _OPSET_WITH_4_AND_16_BITS
    arguments = {
        "model": model,
        "per_channel": scheme.per_channel,
        "reduce_range": scheme.reduce_range,
        "mode": QuantizationMode.QLinearOps,
        "static": True,
        "weight_qType": _TYPES[scheme.weight_type],
        "activation_qType": _TYPES[scheme.activation_type],
        "tensors_range": {name: _data(ends, types[name]) for name, ends in ranges.items() if ends and name in types},
        "nodes_to_quantize": [],
        "nodes_to_exclude": {node.name for node in model.graph.node} - chosen,
        "op_types_to_quantize": sorted(operators),
        "extra_options": {name: value for name, value in extras.items() if value is not None},
    }
    kind = _QUANTIZERS[scheme.format]
    add_infer_metadata(model)  # or it would infer the shapes again, through a copy on disk
    try:
        with silence_logging():
            result = kind(**{name: arguments[name] for name in inspect.signature(kind).parameters}).quantize_model()
    except MemoryError:
        raise
    except Exception as error:
        raise OrtkitError(
            f"the quantizer of ONNX Runtime {onnxruntime.__version__} fails on this model ({gist(repr(error))})."
            " Try --preprocess, another --format, or fewer --op-types"
        ) from error
    if not any(node.op_type.endswith("uantizeLinear") for node in result.graph.node):
        raise InputError(
            f"the quantizer changes none of the chosen nodes in the {scheme.format} format. It takes some operators,"
            " such as Relu and MaxPool, only beside others: add to --op-types or --nodes"
        )
    graphs.set_nodes(result.graph, [node for node in result.graph.node if node.name not in readers])
    return result


def _data(ends: Range, dtype: str) -> Any:
    """Returns a range for the quantizer. Its type becomes the scale's, but 1.16 takes only Python's floats."""
    limit = numpy.finfo(dtype).max
    lowest, highest = numpy.clip(ends, -limit, limit).astype(dtype) if ort_compat.QUANTIZER_USES_ARRAYS else ends
    return TensorData(lowest=lowest, highest=highest)


def _indispensable_clamps(graph: Any, ranges: Mapping[str, Range | None], scheme: Scheme) -> Iterator[str]:
    """Yields the ReLU and Clip nodes that the quantizer would drop although no scale does their work."""
    readers = Counter(name for node in graph.node for name in set(node.input))
    rescaled = {name for node in graph.node if node.op_type in _HAVE_THEIR_OWN_SCALE for name in node.output}
    for node in graph.node:
        if node.op_type in ("Relu", "Clip") and (ends := ranges.get(node.output[0])):
            scale_clamps = ends[1] > 0 if node.op_type == "Relu" else ends[0] <= 0 <= ends[1] and any(ends)
            owns_the_scale = scheme.format == "qdq" or (readers[node.input[0]] == 1 and node.input[0] in rescaled)
            if not (scale_clamps and owns_the_scale):
                yield node.name


def _add_identity_readers(graph: Any) -> set[str]:
    """Adds a reader to each tensor that a subgraph or the caller reads, which the quantizer would clip or drop."""
    outputs = {value.name for value in graph.output}
    read = {name for node in graph.node for name in graphs.captured(node) | outputs.intersection(node.input)}
    names = dict(zip(sorted(read), graphs.spare_names(graph)))
    readers = [onnx.helper.make_node("Identity", [tensor], [name], name) for tensor, name in names.items()]
    if readers:
        graphs.set_nodes(graph, [*readers, *graph.node])
    return set(names.values())
