"""Two PyTorch tensors, one in and one out. Run it as `python torch_in_and_out.py [cuda|cpu|webgpu]`."""

import sys

import onnx.parser
import torch

import ortkit

MODEL = """<ir_version: 8, opset_import: ["": 17]>
square (float[batch, 3] x) => (float[batch, 3] y) { y = Mul(x, x) }"""

model = onnx.parser.parse_model(MODEL).SerializeToString()
session = ortkit.Session(model, device=(sys.argv[1:] or ["auto"])[0], sync="stream")
where = session.device if session.device.startswith("cuda") else "cpu"

x = torch.tensor([[1.0, 2.0, 3.0]], device=where)
print(session({"x": x})["y"].tolist())  # [[1.0, 4.0, 9.0]]

y = torch.empty_like(x)
with session.bind(outputs={"y": y}) as step:
    for _ in range(3):
        x += 1
        step({"x": x})
print(y.tolist())  # [[16.0, 25.0, 36.0]]
