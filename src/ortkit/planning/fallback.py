"""Plans for what the catalogue does not cover: other vendors' providers, and a Python that is newer than it."""

from __future__ import annotations

from ortkit.catalog.providers import device_named
from ortkit.catalog.releases import releases
from ortkit.planning import python_dependencies, queries
from ortkit.planning.candidates import GPU_WHEEL, Obstacle
from ortkit.planning.solver import solve
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.util.versions import numbers

_FIRST_RELEASE_WITH_PLUGINS = (1, 23)


def for_a_new_python(facts: Facts, request: Request) -> Plan:
    """Returns a plan for a Python newer than the catalogue, taking its release to be like the newest that is known."""
    newest = releases()[0]
    here = facts.interpreter._replace(version=newest.pythons[-1].rstrip("t"))
    older = tuple(release.version for release in releases() if release.version != newest.version)
    plan = solve(facts._replace(interpreter=here), request._replace(exclude=(*request.exclude, *older)))
    if not (plan.runtime and plan.installs_runtime):
        return plan
    runtime = plan.runtime._replace(operator=">=")
    return plan._replace(runtime=runtime, install=(runtime, *plan.install[1:]))


def for_another_provider(facts: Facts, request: Request) -> Plan:
    """Returns a plan for a provider with no catalogue, which keeps the installed release or takes the newest."""
    device = device_named(facts.provider)
    package, is_plugin = device.package or "onnxruntime", device.is_plugin
    build, active, location = facts.build, facts.active_flavour, queries.install_location(facts)
    plugins = [Wheel(package)] if is_plugin and not facts.distribution(package) else []
    can_serve = is_plugin or queries.offers_provider(facts) is not False
    stays = False
    if not (build and can_serve):
        runtime = Wheel("onnxruntime" if is_plugin else package)
    else:
        runtime = Wheel(active.name, active.version) if active else Wheel("onnxruntime" if is_plugin else package)
        predates_plugins = is_plugin and numbers(build.version) < _FIRST_RELEASE_WITH_PLUGINS
        if request.exclude or predates_plugins or build.refused_stack:
            runtime = runtime._replace(operator="!=")
        else:
            stays = queries.is_whole(facts) and GPU_WHEEL not in request.reinstall
    try:
        supports_numpy_2 = build.supports_numpy_2 if build and runtime.requirement.count("==") else None
        numpy = list(python_dependencies.numpy_for(facts, supports_numpy_2, is_brought_along=not stays))
    except Obstacle:
        runtime, stays, numpy = runtime._replace(operator=">"), False, []
    install = (*([] if stays else [runtime]), *plugins, *numpy)
    remove = () if stays else tuple(queries.in_the_way(facts, facts.flavours, location))
    return python_dependencies.with_reinstalls(facts, request, Plan(location, runtime, install=install, remove=remove))
