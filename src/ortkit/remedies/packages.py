"""The remedy for a fault in an environment's packages or paths: `ortkit fix` wherever that can help."""

from __future__ import annotations

from ortkit.catalog import devices
from ortkit.planning import candidates, fallback, queries, synthetic_facts
from ortkit.planning.relax import ways_out
from ortkit.planning.solver import solve
from ortkit.records.facts import Facts
from ortkit.records.packages import Distribution
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.remedies import cli_lines, commands
from ortkit.rules.evidence import Remedy
from ortkit.util import paths
from ortkit.util.text import listing
from ortkit.vendors.nvidia import catalog

_NEW_ENVIRONMENT = "gpu-venv"


def cure(facts: Facts, reinstall: bool = False, exclude: str | None = None) -> Remedy:
    """`reinstall` doubts the installed ONNX Runtime; `exclude` is a version that is known to fail here."""
    return _cure(facts, Request(reinstall=(candidates.GPU_WHEEL,) * reinstall, exclude=(exclude,) if exclude else ()))


def install_again(facts: Facts, distribution: Distribution) -> Remedy:
    return _cure(facts, Request(reinstall=(distribution.name,)))


def guard(facts: Facts) -> Remedy:
    if _is_catalogued(facts) and by_hand(facts, Plan(queries.install_location(facts))) is None:
        return Remedy("To keep the CPU wheel out for good, run:", cli_lines.fix(facts), Request())
    return Remedy(
        "Install packages that require onnxruntime with --no-deps. To check again, run:", cli_lines.doctor(facts)
    )


def by_hand(facts: Facts, plan: Plan) -> Remedy | None:
    """What to do instead, if this plan is not one that `ortkit fix` may carry out."""
    here = facts.interpreter
    if borrowed := [found.location for found in plan.remove if queries.is_borrowed(facts, found.location)]:
        advice = f"PYTHONPATH brings these packages in from {borrowed[0]}. To take that off it, run:"
        return Remedy(advice, cli_lines.take_off_python_path(facts, *borrowed))
    if here.path_file and here.skips_site:
        advice = "This embedded Python skips `site`, so pip can't work. Take the # off `import site` in this file:"
        return Remedy(advice, cli_lines.command(facts, "notepad", here.path_file))
    in_target_folder = commands.is_target_folder(facts, plan.location)
    if here.externally_managed and not in_target_folder:
        refusal = "The system manages this Python's packages."
    elif any(location in here.read_only for location in (plan.location, *(found.location for found in plan.remove))):
        refusal = f"You can't write to {plan.location}."
    elif commands.is_for_conda(facts, plan):
        return Remedy("These packages are conda's. To have it repair them, run:", _line(facts, plan))
    elif in_target_folder or not here.has_known_loader or (plan.runtime and plan.runtime.operator != "=="):
        refusal = ""
    else:
        return None
    if refusal and plan.changes_packages:
        return _in_a_new_environment(facts, refusal)
    return Remedy(f"{refusal} To {_purpose(plan, 'put the libraries on the path')}, run:".lstrip(), _line(facts, plan))


def without_a_wheel(facts: Facts) -> Remedy:
    here = facts.interpreter
    if facts.host.jetson:
        return Remedy(
            "Jetson has builds of its own, one for each JetPack. To see which JetPack this is, run:",
            "cat /etc/nv_tegra_release",
        )
    if here.system == "macos":
        return Remedy(
            "A Mac has no CUDA. To try Core ML instead, run:", cli_lines.doctor(facts._replace(provider="coreml"))
        )
    if here.system == "windows" and not candidates.for_this_system(facts):
        return Remedy(
            "The wheels are for the 64-bit x86 Python. To install that, run:", "winget install Python.Python.3.12"
        )
    if not candidates.for_this_system(facts):
        return Remedy(
            "The wheels need a system with a recent glibc. To work in a container that has one, run:",
            "docker run --rm -it --gpus all python:3.12 bash",
        )
    alone = synthetic_facts.new_environment(facts, _NEW_ENVIRONMENT, candidates.python_tag(facts))
    if _plan(alone, Request()).feasible:
        return _in_a_new_environment(facts, "No release fits beside the packages that are installed here.")
    ways = [way.relaxations for way in ways_out(alone, Request())]
    if python := next((steps[0].value for steps in ways if [step.kind for step in steps] == ["python"]), None):
        return Remedy(
            f"No release for this Python fits. To make an environment with Python {python}, which has one, run:",
            cli_lines.command(facts, "uv", "venv", "--python", python, _NEW_ENVIRONMENT),
        )
    return Remedy(
        "No released wheel fits this driver and GPU. Update the driver or, to see how to build for them, run:",
        cli_lines.plan(facts, "--format", "source"),
    )


def _cure(facts: Facts, request: Request) -> Remedy:
    plan = _plan(facts, request)
    if not plan.feasible:
        remedy = without_a_wheel(facts)
    elif not (plan.changes_packages or plan.folders):
        return cure(facts, reinstall=True)
    elif not _is_catalogued(facts):
        remedy = by_hand(facts, plan) or Remedy(f"To {_purpose(plan, '')}, run:", _line(facts, plan))
    else:
        purpose = _purpose(plan, "have the libraries found with no variable set")
        remedy = by_hand(facts, plan) or Remedy(f"To {purpose}, run:", cli_lines.fix(facts))
    return remedy._replace(request=request)


def _is_catalogued(facts: Facts) -> bool:
    return bool(devices.named(facts.provider).libraries)


def _plan(facts: Facts, request: Request) -> Plan:
    if not _is_catalogued(facts):
        return fallback.for_another_provider(facts, request)
    plan = solve(facts, request)
    if not plan.feasible and candidates.python_is_newer_than_catalogue(facts):
        return fallback.for_a_new_python(facts, request)
    return plan


def _line(facts: Facts, plan: Plan) -> str:
    return cli_lines.of(facts).chain(commands.commands(facts, plan))


def _in_a_new_environment(facts: Facts, reason: str) -> Remedy:
    prefix = paths.join(facts.interpreter.folder, _NEW_ENVIRONMENT)
    fresh = synthetic_facts.new_environment(facts, prefix, candidates.python_tag(facts))
    maker = ("uv", "venv", "--seed") if facts.interpreter.path_file else (facts.interpreter.executable, "-m", "venv")
    steps = [
        cli_lines.command(facts, *maker, prefix),
        cli_lines.of(facts).activate(prefix),
        _cure(fresh, Request()).command,
    ]
    return Remedy(f"{reason} To set up an environment of its own, run:", cli_lines.of(facts).chain(steps))


def _purpose(plan: Plan, for_folders: str) -> str:
    cuda = (plan.needs and plan.needs.cuda_major) or 0
    families = {family.wheel(cuda): family for family in catalog.FAMILIES.values()}

    def title(wheel: Wheel) -> str:
        if family := families.get(wheel.name):
            return f"the CUDA {cuda} libraries" if family.product == "cuda" else family.title
        if wheel.operator in ("!=", ">"):
            return f"another release of {wheel.name}"
        return f"{wheel.label} again" if wheel.label in (found.label for found in plan.remove) else wheel.label

    arriving = {wheel.name for wheel in plan.install}
    rivals = [found.label for found in plan.remove if found.flavour and found.name not in arriving]
    steps = [f"install {listing(map(title, plan.install))}"] if plan.install else []
    if rivals:
        steps = [" and ".join([f"remove {listing(rivals)}", *steps])]
    return ", and ".join(filter(None, [*steps, for_folders if plan.folders else ""]))
