"""Tables of what no installed file reveals: providers, kinds of finding, and the history of ONNX Runtime's API."""

from __future__ import annotations

import os
from typing import Any


def load(name: str, beside: str = __file__) -> Any:
    """Returns the content of a JSON file in the folder of a module, by default of this package."""
    import json  # a `Session` reads no table, and is quicker without

    with open(os.path.join(os.path.dirname(beside), name), encoding="utf-8") as file:
        return json.load(file)
