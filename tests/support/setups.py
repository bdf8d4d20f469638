"""The devices, releases and libraries on which CI runs the whole of tests/binding, and which tests apply to each."""

import functools
import importlib.util
from typing import NamedTuple

OPTIONAL_LIBRARIES = ("array_api_strict", "cupy", "jax")


class Setup(NamedTuple):
    device: str
    release: str
    libraries: tuple = ()
    gpus: int = 0
    is_simulated: bool = False

    def lacks_for(self, test):
        """Return what a test's markers ask for and this setup lacks, or None if the test applies."""
        release = tuple(map(int, self.release.split(".")))
        for mark in sorted(test.iter_markers(), key=lambda mark: mark.name != "on"):  # the device is named first
            if mark.name == "on" and self.device not in mark.args:
                return " or ".join(mark.args)
            first, before = mark.kwargs.get("first", (0,)), mark.kwargs.get("before", (99,))
            if mark.name == "releases" and not first <= release < before:
                return "another release"
            if mark.name == "library" and mark.args[0] not in self.libraries:
                return mark.args[0]
            if mark.name == "simulated" and not self.is_simulated:
                return "the simulator"
            if mark.name == "two_gpus" and self.gpus < 2:
                return "two GPUs"
        return None


def simulated(release):
    return Setup("cuda", release, ("cupy",), gpus=2, is_simulated=True)


WITHOUT_CUDA = [
    Setup(device, release, ("array_api_strict", "jax"))
    for device, release in [("cpu", "1.32.0"), ("webgpu", "1.32.0"), ("webgpu", "1.25.1"), ("cpu", "1.23.2")]
]
OLDEST = Setup("cpu", "1.17.3")
IN_GPU_TESTS, IN_GPU_REPORT = simulated("1.23.2"), simulated("1.32.0")
IN_CI = [*WITHOUT_CUDA, OLDEST, IN_GPU_TESTS, IN_GPU_REPORT]


@functools.cache
def of_this_process():
    import onnxruntime

    from support import simulated_gpu, tensors

    libraries = tuple(filter(importlib.util.find_spec, OPTIONAL_LIBRARIES))
    release = ".".join(onnxruntime.__version__.partition("+")[0].split(".")[:3])
    return Setup(tensors.DEVICE, release, libraries, tensors.GPUS, simulated_gpu.IS_ACTIVE)
