"""Tables of what no installed file reveals: providers, kinds of finding, and the history of ONNX Runtime's API."""

from __future__ import annotations

import json
import os
from typing import Any


def load(name: str) -> Any:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return json.load(file)
