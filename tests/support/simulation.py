"""A model of a site folder, in which wheels overwrite and delete each other's files as the real ones do.

It stands in for the thousands of environments that a property test could never download.
"""

import posixpath
import re

from ortkit.records.libraries import Attempt, Build, Copy, Lookup
from ortkit.records.packages import Damage, Distribution, Module
from ortkit.util.versions import major
from ortkit.vendors.nvidia import catalog
from ortkit.vendors.nvidia.releases import releases
from support.recorded import edited, nothing_installed

SITE = nothing_installed().interpreter.site
EXTENSION = f"{SITE}/onnxruntime/capi/onnxruntime_pybind11_state.so"
PROVIDER = f"{SITE}/onnxruntime/capi/libonnxruntime_providers_cuda.so"
TORCH_PINS = {
    "2.0.1": {"cudnn-cu11": "8.5.0.96", "cublas-cu11": "11.10.3.66", "curand-cu11": "10.2.10.91"},
    "2.3.1": {"cudnn-cu12": "8.9.2.26", "cublas-cu12": "12.1.3.1", "cuda-runtime-cu12": "12.1.105"},
    "2.4.1": {"cudnn-cu12": "9.1.0.70", "cublas-cu12": "12.1.3.1", "cuda-runtime-cu12": "12.1.105"},
    "2.11.0": {"cudnn-cu13": "9.19.0.56", "cublas": "13.1.0.3", "cuda-runtime": "13.0.96"},
}


class Site:
    def __init__(self, **machine):
        self.machine, self.versions, self.requires, self.lists, self.files, self.hooked = machine, {}, {}, {}, {}, ()
        self.release = None

    def install(self, name, version, feed=None, requires=()):
        self.uninstall(name)
        self.versions[name], self.requires[name] = version, tuple(requires)
        self.lists[name] = list(self._files_of(name, version))
        self.files.update(dict.fromkeys(self.lists[name], (name, version)))
        if name == "onnxruntime-gpu":
            self.release = next(
                r for r in releases() if (r.version, r.feed, r.platform) == (version, feed, self.platform)
            )
        return self

    def with_torch(self, version):
        pins = {f"nvidia-{name}": pinned for name, pinned in TORCH_PINS[version].items()}
        for name, pinned in pins.items():
            self.install(name, pinned)
        return self.install("torch", version, requires=[f"{name}=={pinned}" for name, pinned in pins.items()])

    def uninstall(self, name):
        self.versions.pop(name, None)
        for path in self.lists.pop(name, ()):
            self.files.pop(path, None)
        return self

    def follow(self, plan):
        for found in plan.remove:
            self.uninstall(found.name)
        for wheel in plan.install:
            self.install(wheel.name, wheel.version or "2.2.0", wheel.feed)
        if "numpy" not in self.versions:
            self.install("numpy", "2.2.0")
        self.hooked = plan.libraries
        return self

    def is_whole(self, name):
        return all(self.files.get(path, ("",))[0] == name for path in self.lists[name])

    @property
    def platform(self):
        return f"linux-{self.machine.get('interpreter', {}).get('machine', 'x86_64')}"

    @property
    def facts(self):
        is_gpu = self.files.get(EXTENSION, ("",))[0] == "onnxruntime-gpu"
        build = needs = None
        if EXTENSION in self.files:
            needs = self.release.needs if is_gpu else None
            build = Build(f"{SITE}/onnxruntime", self.files[EXTENSION][1], EXTENSION, (), (PROVIDER,) * is_gpu, needs)
            build = build._replace(supports_numpy_2=self.release.supports_numpy_2 if is_gpu else True)
        present = [*(["onnxruntime"] if build else []), *(["numpy"] if "numpy" in self.versions else [])]
        facts = edited(
            nothing_installed(modules=tuple(Module(name, f"{SITE}/{name}", "package") for name in present)),
            distributions=tuple(map(self._distribution, self.versions)),
            build=build,
            driver=None,
            cudnn_targets=(),
            copies=tuple(self._copy(path) for path in self.files if "/nvidia/" in path),
            lookups=tuple(self._lookup(s, needs) for s in ((*needs.linked, *needs.first_use) if needs else ())),
        )
        return edited(facts, **self.machine)

    def _files_of(self, name, version):
        if name in ("onnxruntime", "onnxruntime-gpu"):
            yield from [EXTENSION, *([PROVIDER] if name == "onnxruntime-gpu" else [])]
        for cuda in catalog.CUDA_MAJORS:
            for family in catalog.FAMILIES.values():
                if family.wheel(cuda) == name:
                    soname = (
                        family.soname(cuda, "linux") if family.follows_cuda else f"lib{family.name}.so.{major(version)}"
                    )
                    yield f"{SITE}/{family.wheel_folder(cuda, 'linux')}/{soname}"

    def _distribution(self, name):
        damage = tuple(
            Damage(path, "overwritten" if path in self.files else "missing")
            for path in self.lists[name]
            if self.files.get(path, ("",))[0] != name
        )
        flavour, binaries = name.startswith("onnxruntime"), tuple(self.lists[name])
        return Distribution(
            name, self.versions[name], name, SITE, "pip", self.requires[name], flavour, binaries, damage
        )

    def _copy(self, path):
        soname, (owner, version) = posixpath.basename(path), self.files[path]
        cuda = int(owner[-2:]) if "cudnn" in owner else catalog.cuda_major_of(soname)
        home = re.match(r".*/nvidia(/cu13)?", path)[0]
        return Copy(soname, path, "pip", home, "loaded" if path in self.hooked else "off path", version, cuda)

    def _lookup(self, soname, needs):
        hits = [
            Attempt("loaded", path, "found") for path in self.hooked if path in self.files and path.endswith(soname)
        ]
        stage = "load" if soname in needs.linked else "first use" if "cudnn" in soname else "optional"
        return Lookup(soname, PROVIDER, stage, tuple(hits[:1]))
