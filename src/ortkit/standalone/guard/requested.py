"""Reads a program's `providers` argument, leniently, because ONNX Runtime answers a mistake with the CPU."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping, NamedTuple

from . import client

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class RequestedProviders(NamedTuple):
    names: tuple[str, ...]
    gpus: Mapping[str, str]
    """Each GPU provider that comes before the CPU's, and the device that it stands for, such as `CUDA…:1`."""

    @classmethod
    def of(cls, providers: object, provider_options: object) -> RequestedProviders:
        if isinstance(providers, str):
            providers = [providers]
        entries = providers if isinstance(providers, Iterable) else []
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
        """Returns the GPU provider to diagnose: one that the build has, and CUDA before those that rest on it."""
        return min(self.gpus, key=lambda name: (name not in offered, name != CUDA))


def is_gpu(provider: str, settings: Mapping[Any, Any] | None = None) -> bool:
    """Tells whether a provider, known or not, uses an accelerator. For some, such as OpenVINO, `settings` decide."""
    name = provider.lower().replace("executionprovider", "")
    if name in client.ACCELERATOR_OPTIONS and settings is not None:
        option, *accelerators = client.ACCELERATOR_OPTIONS[name]
        return any(kind in str(settings.get(option)) for kind in accelerators)
    return name not in client.CPU_DEVICES
