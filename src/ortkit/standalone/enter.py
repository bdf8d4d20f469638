"""Runs one job of this folder in the inspected interpreter: `python enter.py JOB REQUEST_JSON`.

A job reports as it goes, one marked JSON line at a time, so that a crash leaves a trail and the noise of
start-up hooks can be told apart. Nothing here may use syntax newer than Python 2.7's, so that even an
unsupported interpreter can say what it is.
"""

import sys

_AT_START = frozenset(sys.modules)

import json  # noqa: E402
import os  # noqa: E402

MARK = "@ortkit "
OLDEST_PYTHON = (3, 8)


def _report(**fields):
    # type: (**object) -> None
    os.write(1, ("\n" + MARK + json.dumps(fields) + "\n").encode("ascii"))


def _main():
    # type: () -> None
    if sys.version_info < OLDEST_PYTHON:
        _report(too_old=".".join(map(str, sys.version_info[:3])))
        return
    import importlib.util

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    here = os.path.dirname(os.path.realpath(__file__))
    spec = importlib.util.spec_from_file_location("_ortkit_standalone", os.path.join(here, "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    has_script_folder = bool(sys.path) and os.path.realpath(sys.path[0]) == here
    if has_script_folder:
        del sys.path[0]
    if sys.platform == "win32":
        importlib.import_module(spec.name + ".windows").fail_quietly()
    job = importlib.import_module(spec.name + "." + sys.argv[1])
    request = json.loads(sys.argv[2])
    request["own_imports"] = [name for name in sys.modules if name not in _AT_START]
    # Only now, so that no file of the user's stands in for a module that the job itself needs.
    if "path" in request:
        sys.path[:] = request["path"]
    elif has_script_folder and request.get("folder"):
        sys.path.insert(0, request["folder"])
    job.run(request, _report)
    _report(finished=True)
    os._exit(0)  # the destructors of a half-started provider can crash or hang


if __name__ == "__main__":
    _main()
