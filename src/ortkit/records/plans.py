"""What is asked of the solver, and what it answers."""

from typing import NamedTuple, Optional

from ortkit.records.libraries import Needs
from ortkit.records.packages import Distribution


class Wheel(NamedTuple):
    name: str
    version: Optional[str] = None
    """None leaves the choice to the installer."""
    feed: Optional[str] = None
    """The index that it must come from, if not the default one."""
    megabytes: Optional[int] = None
    operator: str = "=="

    @property
    def requirement(self) -> str:
        return f"{self.name}{self.operator}{self.version}" if self.version else self.name

    @property
    def is_exact(self) -> bool:
        return self.version is not None and self.operator == "=="

    @property
    def label(self) -> str:
        return self.requirement.replace("==", " ")


class Request(NamedTuple):
    """The constraints on a plan that the facts of an environment do not show."""

    cuda: Optional[str] = None
    """The version of a system toolkit that the plan must use."""
    cudnn: Optional[str] = None
    reinstall: tuple[str, ...] = ()
    """Distributions that must be installed anew, although they may look whole."""
    reinstall_runtime: bool = False
    """Whether ONNX Runtime must be installed anew, whichever distribution it then comes from."""
    exclude: tuple[str, ...] = ()
    """Versions of ONNX Runtime that were seen to fail here."""
    portable: bool = False
    """Whether the plan must rest on published wheels alone, so that another machine can follow it."""
    offered: Optional[tuple[Wheel, ...]] = None
    """The only wheels that can be had, if there is no index."""
    feed: Optional[str] = None
    """A mirror of the vendor's feed."""


class Plan(NamedTuple):
    location: str
    """The site folder to install into."""
    runtime: Optional[Wheel] = None
    """The ONNX Runtime that the environment ends up with. None if nothing fits."""
    needs: Optional[Needs] = None
    install: tuple[Wheel, ...] = ()
    remove: tuple[Distribution, ...] = ()
    """What an installer would not replace by itself: rivals for the same files, and damaged installs."""
    keep: tuple[Wheel, ...] = ()
    """The installed wheels that the plan relies on."""
    requires: tuple[str, ...] = ()
    """The requirements of `runtime`, if that is to be installed."""
    libraries: tuple[str, ...] = ()
    """The paths that NVIDIA's libraries will have, in load order."""
    folders: tuple[str, ...] = ()
    """What LD_LIBRARY_PATH must begin with if nothing preloads `libraries`."""
    reasons: tuple[str, ...] = ()

    @property
    def feasible(self) -> bool:
        return self.runtime is not None

    @property
    def installs_runtime(self) -> bool:
        return self.runtime in self.install

    @property
    def changes_packages(self) -> bool:
        return bool(self.install or self.remove)

    @property
    def megabytes(self) -> int:
        return sum(wheel.megabytes or 0 for wheel in self.install)
