"""Plans for the providers whose wheels no catalogue describes."""

from __future__ import annotations

from ortkit.catalog.providers import device_named
from ortkit.planning import Obstacle, python_dependencies, queries
from ortkit.records.facts import Facts
from ortkit.records.plans import Plan, Request, Wheel
from ortkit.util.versions import numbers

_FIRST_RELEASE_WITH_PLUGINS = (1, 23)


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
            stays = queries.is_whole(facts) and not request.reinstall_runtime
    try:
        supports_numpy_2 = build.supports_numpy_2 if build and runtime.requirement.count("==") else None
        numpy = list(python_dependencies.numpy_for(facts, supports_numpy_2, is_brought_along=not stays))
    except Obstacle:
        runtime, stays, numpy = runtime._replace(operator=">"), False, []
    install = (*([] if stays else [runtime]), *plugins, *numpy)
    remove = () if stays else tuple(queries.in_the_way(facts, facts.flavours, location))
    return python_dependencies.with_reinstalls(facts, request, Plan(location, runtime, install=install, remove=remove))
