"""Batch inference with Ray Data: a `Session` in each actor, so that a node that lacks the device fails, and says why.

    python ray_batch_inference.py MODEL [--device cuda] [--address auto] [--actors 2]

The model has one input, whose first dimension is the batch. The nodes need ortkit, but not the model's file.
"""

import argparse
from pathlib import Path

import numpy
import ray

import ortkit


class Predictor:
    def __init__(self, model, device):
        self.session = ortkit.Session(ray.get(model), device=device)  # or DeviceError, with this node's findings
        self.input = self.session.get_inputs()[0].name

    def __call__(self, batch):
        output = self.session.run(None, {self.input: batch["data"]})[0]
        return {"output": output, "device": numpy.full(len(output), self.session.device)}


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", type=Path)
parser.add_argument("--device", default="cuda")
parser.add_argument("--address", default="auto")
parser.add_argument("--actors", type=int, default=2)
options = parser.parse_args()

ray.init(options.address)
row_shape = ortkit.Session(options.model, device="cpu").get_inputs()[0].shape[1:]
rows = numpy.random.default_rng(0).random((256, *row_shape), dtype="float32")
predictions = ray.data.from_numpy(numpy.array_split(rows, 8)).map_batches(
    Predictor,
    fn_constructor_args=(ray.put(options.model.read_bytes()), options.device),
    batch_size=32,
    num_gpus=1,
    compute=ray.data.ActorPoolStrategy(size=options.actors),
)
devices = [row["device"] for row in predictions.iter_rows()]
print(len(devices), "rows ran on", ", ".join(sorted(set(devices))))
