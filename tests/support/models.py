"""Small models in ONNX's text form, for `ortkit check` and the readers of models."""

import numpy
import onnx.parser

from ortkit.onnx_file.graph import Model
from ortkit.onnx_file.protobuf import Message

WHOLE = "(float[n, 8] x) => (float[n, 8] y) { product = MatMul(x, w) y = Relu(product) }"

SPLIT = """(float[n, 3, 3] x) => (float[n] y) {
    positive = Abs(x)
    determinant = Det(positive)
    y = Neg(determinant)
}"""
"""WebGPU has no `Det`."""

BRANCHING = """(float[n, 3, 3] x, bool flag) => (float[n, 3, 3] y, float[n, 3, 3] z) {
    three = Constant<value = int64 {3}>()
    y = If(flag) <
        then_branch = taken () => (float[n, 3, 3] a) { a = Sigmoid(x) },
        else_branch = passed () => (float[n, 3, 3] a) { d = Det(x) a = Mul(x, d) }
    >
    z = Loop(three, , x) <body = body (int64 i, bool go, float[n, 3, 3] v) => (bool on, float[n, 3, 3] next) {
        on = Identity(go)
        next = Tanh(v)
    }>
}"""

DECODER = """(
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, "past_sequence_length + 1"] attention_mask,
    float[batch_size, past_sequence_length, 8] past_key
) => (float[?, ?, 8] present) {
    last = Constant<value = int64[1] {2}>()
    embedded = Gather(w, input_ids)
    all = Concat<axis = 1>(past_key, embedded)
    kept = Cast<to = 1>(attention_mask)
    column = Unsqueeze(kept, last)
    present = Mul(all, column)
}"""


def build(graph, *, ir_version=8, opset=17, **initializers):
    """A graph that reads `w` gets eight rows of eight weights for it."""
    opsets = f'["": {opset}, "ai.onnx.ml": 2, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {opsets}> model {graph}")
    if any("w" in node.input for node in model.graph.node):
        initializers.setdefault("w", numpy.random.default_rng(0).standard_normal((8, 8), "float32"))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def save(path, graph, *, external=False, **options):
    data = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0} if external else {}
    onnx.save(build(graph, **options), path, **data)
    return path


def structure(model):
    """What ortkit reads from a model of the `onnx` package."""
    content = model.SerializeToString()
    return Model.of(Message(content, 0, len(content)))
