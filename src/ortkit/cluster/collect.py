"""Collects the facts of every node."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import packaging

from ortkit.collect import facts_file
from ortkit.errors import InputError
from ortkit.records.facts import Facts
from ortkit.util.jobs import run_job

_CONNECTING_SECONDS, _JOINING_SECONDS = 10, 40
_STARTING_SECONDS = 15
"""What a node gets beyond the limit of one child process, so that a driver that hangs is reported as that."""
_QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_COLOR_PREFIX": "0"}
_EXAMPLE = "expected auto, HOST:PORT or ray://HOST:PORT"


class RayNode(NamedTuple):
    id: str
    address: str
    hostname: str
    is_alive: bool
    has_gpus: bool
    """Whether Ray offers any there."""
    facts: Facts | None = None
    error: str = ""
    """Why there are no facts."""
    has_failed: bool = False

    def __str__(self) -> str:
        return f"{self.hostname} ({self.address}, node {self.id[:8]})"


def collect_nodes(address: str, options: Sequence[str], timeout: float) -> list[RayNode]:
    """Returns every node of the cluster with its facts. `options` are for the doctor on each node."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("--ray needs Ray beside ortkit, in the cluster's version: install ortkit with its `ray` extra")
    _check_reachable(address)
    seconds = timeout + _STARTING_SECONDS
    with tempfile.TemporaryDirectory(prefix="ortkit-") as folder:
        source = _zip_source(os.path.join(folder, "source.zip"))
        request = {"address": address, "source": source, "options": options, "seconds": seconds}
        outcome = run_job(
            sys.executable,
            "ray_driver",
            {**request, "folder_for_facts": folder},
            seconds + _JOINING_SECONDS,
            _QUIET_RAY,
        )
        reported = outcome.fields
        if "nodes" not in reported or "error" in reported:
            reason = reported.get("error") or f"Ray {outcome.death}: {_last_line(outcome.log)}"
            raise InputError(f"cannot use the Ray cluster at {address!r}: {' '.join(reason.split())}")
        nodes = [_with_facts(RayNode(**node), folder, reported, seconds) for node in reported["nodes"]]
    return sorted(nodes, key=lambda node: (node.hostname, node.address, node.id))


def _with_facts(node: RayNode, folder: str, reported: dict[str, Any], seconds: float) -> RayNode:
    saved = os.path.join(folder, node.id)
    if os.path.exists(saved):
        return node._replace(facts=facts_file.load(saved))
    if node.id in reported:
        return node._replace(error=_last_line(reported[node.id]).removeprefix("ortkit: "), has_failed=True)
    return node._replace(error=f"no answer within {seconds:g} seconds" if node.is_alive else "Ray has lost it")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:400]


def _check_reachable(address: str) -> None:
    """Refuses a bad address at once. Ray would try one for minutes, and starts a new cluster for `local`."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise InputError(f"{address!r} is not a Ray address: {_EXAMPLE}") from None
    if parts.scheme.startswith("http"):
        raise InputError(f"{address!r} looks like Ray's dashboard: {_EXAMPLE}")
    if not host or not port:
        raise InputError(f"{address!r} is not a Ray address: {_EXAMPLE}")
    try:
        socket.create_connection((host, port), _CONNECTING_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"no Ray cluster answers at {address!r}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _zip_source(path: str) -> str:
    """Writes a zip file with ortkit and its one dependency on Linux, and returns its path."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in (Path(__file__).parents[1], Path(packaging.__file__).parent):
            for file in package.rglob("*"):
                if file.suffix in (".py", ".json"):
                    archive.write(file, file.relative_to(package.parent))
    return path
