"""Rewrites the catalogue's api.json from every release of the onnxruntime wheel: `python tools/update_api_index.py`.

The CPU wheel is read, since its Python files are those of the GPU wheel at a twentieth of the size.
"""

from __future__ import annotations

import ast
import io
import json
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from ortkit.collect.script.exports import Package, parse, scope_of
from package_index import fetch, listed_wheels

INDEX = Path(__file__).resolve().parents[1] / "src/ortkit/catalog/api.json"
OLDEST = Version("1.14")
_SCRIPTS = ("onnxruntime.transformers.models.", "onnxruntime.tools.ort_format_model.", ".CalTableFlatBuffers")
"""Of these, only the modules are listed: they hold programs and generated code, and would triple the index."""


def names_in(folder: Path) -> Iterator[str]:
    package = Package(str(folder))
    for path in folder.rglob("*.py"):
        parts = path.relative_to(folder.parent).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        yield from (".".join(parts[:end]) for end in range(2, len(module.split(".")) + 1))
        tree = None if any(part in module for part in _SCRIPTS) else parse(path.read_bytes())
        for name, node in scope_of(tree.body).defined.items() if tree else ():
            is_own = path.name == "__init__.py" or not isinstance(node, (ast.Import, ast.ImportFrom))
            if is_own and name.isidentifier() and not name.startswith("_"):
                yield f"{module}.{name}"
                members = package.members(module, name) if module == "onnxruntime" else None
                yield from (f"{module}.{name}.{m}" for m in (members.defined if members else ()) if m[0] != "_")


def index(names_by_release: dict[str, set[str]]) -> dict[str, dict[str, str]]:
    """For each span of releases, such as `1.18.0-` or `-1.20.0`, the names in each scope that have just that span."""
    releases, spans = list(names_by_release), {}
    for name in set().union(*names_by_release.values()):
        having = [number for number, release in enumerate(releases) if name in names_by_release[release]]
        spans[name] = f"{releases[having[0]] if having[0] else ''}-{[*releases, ''][having[-1] + 1]}"
    grouped: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, span in sorted(spans.items()):
        scope, _, last = name.rpartition(".")
        if span != spans.get(scope, "-"):
            grouped[span][scope].append(last)
    return {span: {scope: " ".join(names) for scope, names in grouped[span].items()} for span in sorted(grouped)}


def main() -> None:
    names_by_release = {}
    for (version, platform), wheels in listed_wheels("onnxruntime").items():
        if version >= OLDEST and platform == "linux-x86_64":
            print(version, flush=True)
            with zipfile.ZipFile(io.BytesIO(fetch(wheels[0].url))) as wheel, tempfile.TemporaryDirectory() as folder:
                wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
                names_by_release[str(version)] = set(names_in(Path(folder, "onnxruntime")))
    first, *_, last = names_by_release
    source = f"The onnxruntime wheels {first} to {last}, read by tools/update_api_index.py"
    INDEX.write_text(json.dumps({"source": [source], "names": index(names_by_release)}, indent=1) + "\n")


if __name__ == "__main__":
    main()
