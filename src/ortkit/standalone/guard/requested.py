"""What a program's `providers` ask for. It is read leniently, as ONNX Runtime answers a slip with the CPU."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping, NamedTuple

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_USE_NO_GPU = ("cpu", "azure", "dnnl", "xnnpack", "acl", "armnn")


class RequestedProviders(NamedTuple):
    names: tuple[str, ...]
    gpus: Mapping[str, str]
    """Each GPU provider that comes before the CPU's, and the device that it stands for, such as `CUDA…:1`."""

    @classmethod
    def of(cls, providers: object, provider_options: object) -> RequestedProviders:
        entries = [providers] if isinstance(providers, str) else providers if isinstance(providers, Iterable) else []
        shared = provider_options if isinstance(provider_options, (list, tuple)) else ()
        names, gpus = [], {}
        for place, entry in enumerate(entries):
            name, *own = entry if isinstance(entry, (list, tuple)) and entry else [entry]
            settings = next((given for given in (*own, *shared[place : place + 1]) if isinstance(given, Mapping)), {})
            names.append(str(name))
            if CPU not in names and is_gpu(names[-1], settings):
                number = str(settings.get("device_id", ""))
                gpus[names[-1]] = f"{name}:{number}" if number.isdecimal() and int(number) else names[-1]
        return cls(tuple(names), gpus)

    def to_diagnose(self, offered: Collection[str]) -> str:
        """The GPU provider to diagnose: one that the build has, and CUDA before TensorRT, which rests on it."""
        return min(self.gpus, key=lambda name: (name not in offered, name != CUDA))


def is_gpu(provider: str, settings: Mapping[Any, Any] | None = None) -> bool:
    """Any accelerator counts, known or not. OpenVINO is one only if its settings say so."""
    name = provider.lower().replace("executionprovider", "")
    if name == "openvino":
        return settings is None or any(kind in str(settings.get("device_type")) for kind in ("GPU", "NPU"))
    return name not in _USE_NO_GPU
