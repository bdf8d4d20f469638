"""Starts the guard of `ortkit run`, and makes way for the program's own `sitecustomize`.

Every Python under the program imports this through PYTHONPATH, so it keeps to syntax that all of them can read.
One that ignores PYTHONPATH is given it as its script instead.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_ortkit_run"
_OLDEST_PYTHON = (3, 8)


def _start_guard():
    # type: () -> None
    """Loads `ortkit.standalone` under a name of its own: the environment may have another ortkit, or none."""
    if _PACKAGE not in sys.modules:
        package = sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
        __import__(_PACKAGE + ".guard", fromlist=["start"]).start()


if __name__ == "__main__":
    _start_guard()
    __import__(_PACKAGE + ".guard.isolated", fromlist=["run"]).run()
else:
    sys.path[:] = [entry for entry in sys.path if os.path.normcase(entry) != os.path.normcase(_HERE)]
    if sys.version_info >= _OLDEST_PYTHON:
        _start_guard()
    _this_module = sys.modules.pop(__name__)  # Python 2 empties a module that nothing refers to
    __import__("sitecustomize")  # if there is none, `site` takes the error as it would have without this one
