"""Times the doctor beside `onnxruntime.print_debug_info()`, and `Session` beside `InferenceSession`.

    .venv/bin/python benchmarks/doctor.py [--rounds N]

Every run is a fresh process, and the contenders take turns. A figure is the best run, as other load only adds
time; the same comparison of the medians follows in brackets.
The environments are those of the tests, with bytecode compiled, as pip would leave them.
"""

import argparse
import platform
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from ortkit.vendors.nvidia.collect.hardware import gpu_nodes
from support import conda
from support.bed import ROOT, SOUND_12, SOUND_13, WEBGPU, Bed

# ONNX Runtime's native module is loaded before the clock starts, as that is the same on both sides and very noisy.
# The package is then forgotten, so that ortkit's own imports and its checks before `import onnxruntime` are counted.
TIMED = """
import sys, time, onnxruntime
del sys.modules["onnxruntime"]
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
PLAIN = "import onnxruntime\nonnxruntime.InferenceSession('model.onnx', providers=[{!r}])"
STRICT = "import ortkit\nortkit.Session('model.onnx', device={!r})"
REGISTER = """
import onnxruntime, onnxruntime_ep_webgpu
onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
"""
# With no GPU, a CUDA session gets as far as the driver. Both sides stop there, before any diagnosis.
TO_THE_DRIVER = """
import onnxruntime
try:
    onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"], enable_fallback=0)
except RuntimeError as error:
    assert "CUDA failure 100" in str(error)
"""
PREPARE = """
from ortkit.runtime import loading, provider_args, session
loading.prepare(provider_args.read("cuda", None, None).device)
"""


class Timing(NamedTuple):
    best: float
    median: float


def timings(rounds, *measures):
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [Timing(min(column), statistics.median(column)) for column in zip(*samples)]


def ratio(ours, theirs):
    return f"{ours.best / theirs.best:.2f}x ({ours.median / theirs.median:.2f}x)"


def whole_process(bed, *arguments, expect):
    def measure():
        start = time.perf_counter()
        result = bed.run(bed.python, *arguments)
        elapsed = time.perf_counter() - start
        assert expect in result.stdout, result.stdout + result.stderr
        return elapsed

    return measure


def inside_process(bed, code):
    return lambda: float(bed.run(bed.python, "-c", TIMED.format(code), check=True).stdout.split()[-1])


def make(folder, requirements):
    bed = Bed.with_uv(folder).install("--compile-bytecode", "--reinstall-package", "ortkit", ROOT, *requirements)
    bed.with_wheels_on_path()
    return bed if gpu_nodes() else bed.with_driver()


def add_packages(bed, count):
    """Metadata of an ordinary size, up to `count` distributions in all."""
    metadata = bed.file("onnxruntime_gpu-*.dist-info/METADATA").read_text()
    for number in range(len(list(bed.site.glob("*.dist-info"))), count):
        folder = bed.site / f"filler{number}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(metadata.replace("onnxruntime-gpu", f"filler{number}"))
        (bed.site / f"filler{number}").mkdir()


def time_doctor(name, bed, rounds):
    peer, files, full = timings(
        rounds,
        whole_process(bed, "-c", "import onnxruntime; onnxruntime.print_debug_info()", expect="LD_LIBRARY_PATH"),
        whole_process(bed, "-m", "ortkit", "doctor", "--no-probe", expect="Ready"),
        whole_process(bed, "-m", "ortkit", "doctor", expect="Proven" if gpu_nodes() else "[no-device]"),
    )
    print(f"{name:<30} peer {peer.best:.3f} s   --no-probe {ratio(files, peer)}   full {ratio(full, peer)}")
    return files, full


def time_session(name, bed, plain, strict, rounds):
    theirs, ours = timings(rounds, inside_process(bed, plain), inside_process(bed, strict))
    added = "{:+.0f} ms ({:+.0f} ms)".format(*((a - b) * 1e3 for a, b in zip(ours, theirs)))
    print(f"{name:<30} plain {theirs.best * 1e3:.0f} ms   ortkit {ratio(ours, theirs)}   adds {added}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    print(platform.platform(), "with a GPU" if gpu_nodes() else "with no GPU")
    with tempfile.TemporaryDirectory() as scratch:
        beds = {"1.23.2": make(Path(scratch, "12"), SOUND_12), "1.32.0": make(Path(scratch, "13"), SOUND_13)}
        for release, bed in beds.items():
            time_doctor(f"doctor, {release}", bed, rounds)
            cuda = (PLAIN.format("CUDAExecutionProvider"), STRICT.format("cuda"))
            cuda = cuda if gpu_nodes() else (TO_THE_DRIVER, PREPARE + TO_THE_DRIVER)
            time_session(f"session on cuda, {release}", bed, *cuda, rounds)
        time_session("session on cpu, 1.32.0", bed, PLAIN.format("CPUExecutionProvider"), STRICT.format("cpu"), rounds)

        webgpu = make(Path(scratch, "webgpu"), WEBGPU)
        webgpu.variables.update(conda.software_vulkan())
        plain = PLAIN.format("CPUExecutionProvider")
        time_session("session on auto, 1.32.0", webgpu, plain, STRICT.format("auto"), rounds)
        plain = REGISTER + PLAIN.format("WebGpuExecutionProvider")
        time_session("session on webgpu, 1.32.0", webgpu, plain, STRICT.format("webgpu"), rounds)

        times = []
        for count in (100, 1000):
            add_packages(bed, count)
            times.append(time_doctor(f"doctor, 1.32.0, {count} packages", bed, rounds))
        print("10 times the packages: --no-probe {}, full {}".format(*map(ratio, *reversed(times))))


if __name__ == "__main__":
    main()
