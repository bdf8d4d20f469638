"""The exceptions that ortkit raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ortkit.records.findings import Finding


class OrtkitError(Exception):
    """The base of every error of ortkit's own."""


class InputError(OrtkitError, ValueError):
    """An argument, or a file that it names, can't be used."""


class DeviceError(OrtkitError, RuntimeError):
    """The device that was asked for can't be had. `findings` says why, root cause first."""

    device: str
    findings: tuple[Finding, ...]
    alternative: str | None = None
    """A device that was tried in its place and works, such as `cuda` for `tensorrt`."""

    def __init__(self, device: str, findings: Sequence[Finding]) -> None:
        self.device, self.findings = device, tuple(findings)
        super().__init__(device, self.findings)  # what pickle calls the class with

    def __str__(self) -> str:
        hint = f'device="{self.alternative}" works here, but ' if self.alternative else ""
        return "\n".join([f"{hint}ONNX Runtime cannot run on {self.device}.", *map(str, self.findings[:1])])


class BindingError(OrtkitError, ValueError):
    """A tensor can't be bound, or a binding can't be made. `tensor` is the name of the one at fault, if one is."""

    expected: str
    received: str
    tensor: str | None

    def __init__(self, subject: str, expected: str, received: str, tensor: str | None = None) -> None:
        self._subject, self.expected, self.received, self.tensor = subject, expected, received, tensor
        super().__init__(subject, expected, received, tensor)

    def __str__(self) -> str:
        subject = self._subject if self.tensor is None else f"{self._subject} {self.tensor!r}"
        return f"{subject}: expected {self.expected}, got {self.received}"
