"""The facts of a real, sound environment (onnxruntime-gpu 1.23.2 on CUDA 12, a driver, no GPU), and edits to them."""

from pathlib import Path

from ortkit.collect import facts_file
from ortkit.vendors.nvidia.planning import solver

PATH = Path(__file__).parents[1] / "data/sound-cuda-12.json"
SOUND = facts_file.load(str(PATH))


def edited(facts=SOUND, **changes):
    """A dict changes some fields of a record; anything else replaces it."""
    fields = {
        name: edited(getattr(facts, name), **value) if isinstance(value, dict) else value
        for name, value in changes.items()
    }
    return facts._replace(**fields)


def nothing_installed(**interpreter):
    empty = {"distributions": (), "build": None, "lookups": (), "copies": (), "probe": None}
    return edited(interpreter={"modules": (), "library_path": None, **interpreter}, **empty)


def solver_runs(monkeypatch):
    """Returns a list that gains the request of each run of the solver from now on."""
    runs, solve = [], solver.solve
    monkeypatch.setattr(solver, "solve", lambda facts, request: runs.append(request) or solve(facts, request))
    return runs
