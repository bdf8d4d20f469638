"""Has NVIDIA's libraries loaded just before ONNX Runtime needs them. `ortkit fix` installs this as `_ortkit_preload`.

A `.pth` file imports it at every start of Python, so it does nothing but wait. `pip uninstall ortkit-preload`
removes it.
"""

import sys


class _Watcher:
    """A finder that finds nothing. It waits for a submodule, which only a real import asks for."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "onnxruntime.capi":
            try:
                from .load import load

                load()
            except Exception:  # ONNX Runtime then fails as it would without this, and `ortkit doctor` says why
                pass


def watch() -> None:
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)


def pending() -> "list[str]":
    """The files that `import onnxruntime` would load."""
    from .load import usable_libraries

    return usable_libraries()
