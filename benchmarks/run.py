"""Times a program under `ortkit run` beside the same program alone.

    .venv/bin/python benchmarks/run.py [--rounds N]

The two take turns, in an environment whose libraries are on LD_LIBRARY_PATH, so that both load the same.
"""

import argparse
import tempfile
from pathlib import Path

from doctor import make, ratio, timings, whole_process  # also puts the tests' support on the path

from support.bed import SOUND_12

SESSION = "import onnxruntime; session = onnxruntime.InferenceSession('model.onnx', providers=['CPUExecutionProvider'])"
WORK = {
    "python -c pass": "",
    "a CPU session": SESSION,
    # With no GPU, a refused session would time the diagnosis. A first tensor has the same libraries found.
    "a first use of CUDA": """
import contextlib, numpy, onnxruntime
with contextlib.suppress(RuntimeError):
    onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones(1), "cuda", 0)
assert "libcublasLt" in open("/proc/self/maps").read()
""",
}
INFERENCE = f"""{SESSION}
import numpy, timeit
feed = {{tensor.name: numpy.ones(tensor.shape, "float32") for tensor in session.get_inputs()}}
print(min(timeit.repeat(lambda: session.run(None, feed), number=2000, repeat=5)) / 2000)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        bed = make(Path(scratch), SOUND_12)
        leads = ((), (bed.prefix / "bin/ortkit", "run", "--", bed.python))
        for name, code in WORK.items():
            contenders = (whole_process(bed, *lead, "-c", f"{code}\nprint('ok')", expect="ok") for lead in leads)
            theirs, ours = timings(rounds, *contenders)
            added = "{:+.0f} ms ({:+.0f} ms)".format(*((a - b) * 1e3 for a, b in zip(ours, theirs)))
            print(f"{name:<20} alone {theirs.best * 1e3:.0f} ms   under run {ratio(ours, theirs)}   adds {added}")
        theirs, ours = timings(rounds, *(one_inference(bed, lead) for lead in leads))
        print(f"{'one inference':<20} alone {theirs.best * 1e6:.1f} us   under run {ratio(ours, theirs)}")


def one_inference(bed, lead):
    return lambda: float(bed.run(bed.python, *lead, "-c", INFERENCE, check=True).stdout)


if __name__ == "__main__":
    main()
