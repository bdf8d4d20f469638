"""Makes the loader of a Python interpreter's process."""

from __future__ import annotations

from ortkit.native.glibc_loader import GlibcLoader
from ortkit.native.loader import Loader
from ortkit.records.libraries import SearchContext
from ortkit.records.packages import Interpreter
from ortkit.vendors.nvidia.binaries import NvidiaConventions


def loader_for(interpreter: Interpreter) -> Loader:
    """Returns the loader that finds libraries as `import onnxruntime` would in that interpreter."""
    context = SearchContext(
        system=interpreter.system,
        machine=interpreter.machine,
        program=interpreter.binary,
        working_folder=interpreter.folder,
        library_path=interpreter.library_path,
        loaded=(*interpreter.loaded, *interpreter.hooked),
        glibc=interpreter.glibc,
        program_name="Python",
        is_packaged=interpreter.from_store,
    )
    if interpreter.system != "windows":
        return GlibcLoader(context, NvidiaConventions())
    from ortkit.native.windows_loader import WindowsLoader  # pefile is slow to import
    from ortkit.vendors.nvidia.collect.windows_folders import conda_folders

    added = tuple(("conda", folder) for folder in conda_folders(interpreter.prefix))
    return WindowsLoader(context._replace(dll_folders=added), NvidiaConventions())
