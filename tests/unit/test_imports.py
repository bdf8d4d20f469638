import graphlib

import grimp


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("ortkit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # its CycleError names the modules
    assert order.index("ortkit.native.loader") < order.index("ortkit.collect.gather")


def test_the_readers_of_binaries_know_no_vendor_and_no_python_environment():
    graph = grimp.build_graph("ortkit", cache_dir=None)
    used = graph.find_upstream_modules("ortkit.native", as_package=True)
    assert {name for name in used if not name.startswith("ortkit.util.")} == {"ortkit.records.libraries"}
