"""Renders a feasible plan as requirements.txt, a part of pyproject.toml, or a Dockerfile."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ortkit.fix import projects
from ortkit.planning import synthetic_facts
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan, Request
from ortkit.remedies import commands
from ortkit.remedies.shells import POSIX

_VENV = "/opt/venv"
_PRELOAD_COMMENT = "# For ONNX Runtime to find NVIDIA's wheels, run `ortkit fix` afterwards, or call ortkit.preload()."


def requirements(facts: Facts, plan: Plan, request: Request) -> Iterator[str]:
    whole = _with_kept(plan)
    if plan.remove:
        yield f"# First uninstall: {' '.join(dict.fromkeys(found.name for found in plan.remove))}"
    yield from _preload_comment(whole)
    yield from commands.default_index_requirements(whole)
    for wheel in whole.install:
        if wheel.feed:
            yield "# One file can't tie a package to an index, and the default one has another build. So then run:"
            yield f"#   {POSIX.command('pip', 'install', '--no-deps', '--index-url', wheel.feed, wheel.requirement)}"


def pyproject(facts: Facts, plan: Plan, request: Request) -> Iterator[str]:
    yield "# After merging this, run: uv sync --reinstall-package onnxruntime-gpu"
    yield from _preload_comment(_with_kept(plan))
    table, *rest = projects.for_uv(_with_kept(plan).install, (), {})
    yield from (table, f'requires-python = "=={facts.interpreter.markers["python_version"]}.*"', *rest)


def dockerfile(facts: Facts, plan: Plan, request: Request) -> Iterator[str]:
    python, whole = facts.interpreter.python_tag, _with_kept(plan)
    given = [f"{name} {version}" for name, version in (("CUDA", request.cuda), ("cuDNN", request.cudnn)) if version]
    if given or python.endswith("t"):
        yield f"# Build with --build-arg BASE=<an image that has {', '.join([*given, f'Python {python}'])}>."
        yield from ("ARG BASE", "FROM ${BASE}")
    else:
        yield f"FROM python:{python}-slim-bookworm"
    yield f"RUN python{python} -m venv {_VENV}"
    yield f"ENV PATH={_VENV}/bin:$PATH"
    install = ["pip", "install", "--no-cache-dir"]
    packages = (f"    {POSIX.quote(line)}" for line in commands.default_index_requirements(whole))
    *continued, last = f"RUN {' '.join(install)}", *packages
    yield from (f"{line} \\" for line in continued)
    yield last
    for wheel in whole.install:
        if wheel.feed:
            yield f"RUN {json.dumps([*install, '--no-deps', '--index-url', wheel.feed, wheel.requirement])}"
    site = synthetic_facts.new_environment(facts, _VENV).interpreter.site
    if folders := list(dict.fromkeys(_in_site(path, facts).rpartition("/")[0] for path in plan.libraries)):
        rest = "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        yield f"ENV LD_LIBRARY_PATH={':'.join(f'{site}/{folder}' for folder in folders)}{rest}"
    yield "ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"


def _with_kept(plan: Plan) -> Plan:
    """Returns the plan with its kept wheels among those to install, since a file must name them too."""
    return plan._replace(install=tuple(sorted((*plan.install, *plan.keep), key=lambda wheel: wheel != plan.runtime)))


def _preload_comment(plan: Plan) -> Iterator[str]:
    if any(wheel.name.startswith("nvidia-") for wheel in plan.install):
        yield _PRELOAD_COMMENT


def _in_site(path: str, facts: Facts) -> str:
    sites = [site for site in facts.interpreter.path if path.startswith(f"{site}/")]
    return path.removeprefix(f"{max(sites, key=len, default='')}/")


FILES = {"requirements": requirements, "pyproject": pyproject, "dockerfile": dockerfile}
