"""Rules on which files `import onnxruntime` finds, and whose they are."""

from __future__ import annotations

from collections.abc import Iterator

from ortkit.catalog import devices
from ortkit.planning import queries
from ortkit.records.facts import Facts
from ortkit.records.findings import Finding
from ortkit.records.packages import Distribution
from ortkit.remedies import cli_lines
from ortkit.remedies.packages import cure, install_again
from ortkit.rules.evidence import Remedy, damage_rows, finding, row, rows
from ortkit.rules.fix_state import cpu_wheel_rows
from ortkit.util.paths import folder_of, join, name_of
from ortkit.util.text import listing


def shadowed_module(facts: Facts) -> Iterator[Finding]:
    here, build = facts.interpreter, facts.build
    shadows = [
        module.path for module in here.modules if module.kind == "file" and module.name in ("onnxruntime", "numpy")
    ]
    package = here.module("onnxruntime")
    has_binary = build and (build.extension or build.foreign_extensions)
    if package and package.kind == "package" and not has_binary and not _is_installed_location(facts, package.path):
        shadows.append(package.path)
    numpy = here.module("numpy")
    if numpy and numpy.kind == "package" and facts.distribution("numpy") and folder_of(numpy.path) == here.folder:
        shadows += [] if queries.imported(facts, "numpy") else [numpy.path]
    shadows = shadows or list(facts.probe.shadows if facts.probe else ())
    if shadows:
        path = shadows[0]
        name = name_of(path).partition(".")[0]
        hidden = [
            found for found in facts.distributions if (found.flavour if name == "onnxruntime" else found.name == name)
        ]
        yield finding(
            "shadowed-module",
            f"`import {name}` finds {path}, not the real {name}.",
            [row("found", path), *rows("hides", map(_located, hidden))],
            Remedy(
                "Start Python in another folder or, to rename what is in the way, run:",
                cli_lines.of(facts).move(path, join(folder_of(path), f"my_{name_of(path)}")),
            ),
        )


def not_installed(facts: Facts) -> Iterator[Finding]:
    package = facts.interpreter.module("onnxruntime")
    is_stray_folder = package and package.kind == "namespace" and not _is_installed_location(facts, package.path)
    if not facts.flavours and (package is None or is_stray_folder):
        yield finding(
            "not-installed",
            f"ONNX Runtime is not installed for {facts.interpreter.executable}.",
            [row("tried", listing(path for path in facts.interpreter.path if "-packages" in path) or "sys.path")],
            cure(facts),
        )


def double_install(facts: Facts) -> Iterator[Finding]:
    if not queries.shares_folder(facts):
        return
    residents, active = facts.resident_flavours, facts.active_flavour
    damage = queries.essential_damage(facts)
    works = active is not None and not damage and queries.offers_provider(facts) is not False
    names = listing(flavour.label for flavour in residents)
    if works:
        message = f"{names} share one folder. It works for now, but updating or removing either will break it."
    elif active:
        others = listing(flavour.label for flavour in residents if flavour is not active)
        message = f"{active.label} was installed over {others}, and replaced its files."
    else:
        message = f"{names} share one folder, and have overwritten each other's files."
    evidence = [
        *rows("has", map(_located, residents)),
        *([row("active", f"the native module is that of {active.label}")] if active else damage_rows(damage)),
        *cpu_wheel_rows(facts),
    ]
    code = "double-install" if len({flavour.name for flavour in residents}) > 1 else "package-files-mixed"
    yield finding(code, message, evidence, cure(facts), "warning" if works else "error")


def damaged_install(facts: Facts) -> Iterator[Finding]:
    build, damage = facts.build, queries.essential_damage(facts)
    unreadable = build.unreadable if build else ()
    evidence = [*damage_rows(damage)]
    evidence += rows("file", (f"{bad.path}: {bad.detail or bad.outcome}" for bad in unreadable))
    is_empty = build is None or build.extension is None
    if is_empty or unreadable or any(found.kind != "overwritten" for found in damage):
        label = facts.label if build and facts.active_flavour else listing(f.label for f in facts.flavours[:1])
        if label:
            message = f"{label} is listed as installed, but files of it are missing or damaged."
        else:
            message = "What is left of an ONNX Runtime install can't be imported."
        nothing = [row("found", f"{build.folder}, with no native module" if build else "no onnxruntime folder")]
        yield finding("gutted-install", message, evidence or nothing, cure(facts))
    elif damage:
        imports = facts.probe is not None and facts.probe.imported
        only_python = all(found.path.endswith(".py") for found in damage)
        message = f"Files of {facts.label} were replaced by others, as happens when two releases are mixed."
        yield finding(
            "package-files-mixed", message, evidence, cure(facts), "warning" if imports and only_python else "error"
        )
    elif (active := facts.active_flavour) and (others := [d for d in active.damage if d.path.endswith(".py")]):
        code = "package-files-mixed" if all(found.kind == "overwritten" for found in others) else "gutted-install"
        message = f"Some files of {active.label} are not as installed. Sessions do not need them."
        yield finding(code, message, damage_rows(others), cure(facts, reinstall=True), "warning")


def damaged_plugin(facts: Facts) -> Iterator[Finding]:
    for plugin in facts.distributions:
        is_for_provider = plugin.name.startswith("onnxruntime-") and facts.provider in plugin.name.replace("-", "")
        if is_for_provider and plugin.damage and not plugin.flavour:
            message = f"{plugin.label} is listed as installed, but files of it are missing or damaged."
            yield finding("gutted-install", message, damage_rows(plugin.damage), install_again(facts, plugin))


def hidden_flavour(facts: Facts) -> Iterator[Finding]:
    """Another install comes first on the path, as one in the user site or on PYTHONPATH does."""
    build, libraries = facts.build, devices.named(facts.provider).libraries
    hidden = [flavour for flavour in facts.flavours if flavour not in facts.resident_flavours]
    if build is None or not hidden:
        return
    able = [
        flavour
        for flavour in hidden
        if libraries and any(devices.is_library(p, libraries[0]) for p in flavour.binaries)
    ]
    evidence = [row("found", build.folder), *rows("hides", map(_located, hidden))]
    message = f"`import onnxruntime` finds {facts.label} in {folder_of(build.folder)}, which hides {hidden[0].label}."
    rename = Remedy("To move it out of the way, run:", cli_lines.of(facts).move(build.folder, f"{build.folder}.old"))
    if able and queries.offers_provider(facts) is False:
        remedy = cure(facts, reinstall=True) if facts.resident_flavours else rename
        yield finding("shadowed-module", message, evidence, remedy)
    else:
        remedy = Remedy(
            "That does no harm here. To see all that is installed, run:", cli_lines.doctor(facts, "--verbose")
        )
        yield finding("shadowed-module", message, evidence, remedy, "info")


def provider_not_offered(facts: Facts) -> Iterator[Finding]:
    if facts.build is None or queries.offers_provider(facts) is not False:
        return
    device, active = devices.named(facts.provider), facts.active_flavour
    evidence = [row("found", f"{facts.label} in {folder_of(facts.build.folder)}")]
    if facts.probe and facts.probe.providers:
        evidence.append(row("offers", ", ".join(facts.probe.providers)))
    is_cpu_wheel = active is not None and active.name == "onnxruntime" and not facts.build.providers
    has_cuda = any(
        devices.is_library(path, "cuda") for path in (*facts.build.providers, *(active.binaries if active else ()))
    )
    is_cpu_build = not has_cuda if device.libraries else is_cpu_wheel and "-ep-" not in (device.package or "")
    what = "is the CPU build: it has" if is_cpu_wheel and is_cpu_build else "has"
    unobtainable = Remedy(
        "It takes a build that has that provider. To list those of this one, run:",
        cli_lines.command(
            facts, facts.interpreter.executable, "-c", "import onnxruntime as o; print(o.get_available_providers())"
        ),
    )
    yield finding(
        "cpu-build-active" if is_cpu_build else "provider-unavailable",
        f"{facts.label} {what} no {device.providers[0]}.",
        [*evidence, *cpu_wheel_rows(facts)],
        cure(facts) if device.package else unobtainable,
    )


def _is_installed_location(facts: Facts, package: str) -> bool:
    here = facts.interpreter
    return folder_of(package) in (here.site, here.user_site, *(flavour.location for flavour in facts.flavours))


def _located(distribution: Distribution) -> str:
    return f"{distribution.label} in {distribution.location}"
