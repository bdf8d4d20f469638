"""Reads the names that a Python package defines from its source, without importing it."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortkit.util.files import MIB, read_whole

LARGEST_SOURCE = 8 * MIB


class Scope(NamedTuple):
    """A module or a class."""

    defined: dict[str, ast.AST]
    is_open: bool
    """Whether it may have more names than its source shows."""


def parse(source: bytes | str) -> ast.Module | None:
    """Returns the tree of a source, or None if it is not Python. Deep nesting can raise `MemoryError`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def scope_of(body: Iterable[ast.stmt]) -> Scope:
    defined = dict(_bindings(body))
    return Scope(defined, "*" in defined or "__getattr__" in defined)


class Package:
    def __init__(self, folder: str) -> None:
        self._parent = os.path.dirname(folder)
        self._scopes: dict[str, Scope | None] = {}

    def first_missing(self, dotted: str) -> str | None:
        """Returns the shortest start of a dotted name that certainly does not exist."""
        module, *rest = dotted.split(".")
        while rest and self._scope(f"{module}.{rest[0]}") is not None:
            module = f"{module}.{rest.pop(0)}"
        scope = self._scope(module)
        if not rest or scope is None or rest[0].startswith("__"):
            return None
        if rest[0] not in scope.defined:
            return None if scope.is_open else f"{module}.{rest[0]}"
        members = self.members(module, rest[0])
        is_missing = len(rest) > 1 and members and not members.is_open and not hasattr(type, rest[1])
        return f"{module}.{rest[0]}.{rest[1]}" if is_missing and members and rest[1] not in members.defined else None

    def members(self, module: str, name: str, depth: int = 0) -> Scope | None:
        """Returns the members of a class, followed through imports and bases within the package."""
        scope = self._scope(module)
        node = scope.defined.get(name) if scope and depth < 8 else None
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            real = next(alias.name for alias in node.names if (alias.asname or alias.name) == name)
            return self.members(node.module, real, depth + 1)
        if not isinstance(node, ast.ClassDef):
            return None
        own = scope_of(node.body)
        bases = [self.members(module, getattr(base, "id", ""), depth + 1) for base in node.bases]
        inherited = {name: node for base in bases if base for name, node in base.defined.items()}
        return Scope({**inherited, **own.defined}, own.is_open or any(not base or base.is_open for base in bases))

    def _scope(self, module: str) -> Scope | None:
        if module not in self._scopes:
            self._scopes[module] = self._read(os.path.join(self._parent, *module.split(".")))
        return self._scopes[module]

    def _read(self, stem: str) -> Scope | None:
        folder, name = os.path.split(stem)
        siblings = os.listdir(folder) if os.path.isdir(folder) else []  # by listing, as Windows ignores letter case
        source = os.path.join(stem, "__init__.py") if name in siblings else f"{stem}.py"
        if name in siblings or f"{name}.py" in siblings:
            try:
                tree = parse(read_whole(source, LARGEST_SOURCE))
            except (OSError, MemoryError) as error:
                return Scope({}, not isinstance(error, FileNotFoundError))
            return scope_of(tree.body) if tree else Scope({}, True)
        is_native = any(other.startswith(f"{name}.") and other.endswith((".so", ".pyd")) for other in siblings)
        return Scope({}, True) if is_native else None


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (((alias.asname or alias.name).partition(".")[0], node) for alias in node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node
        else:
            yield from _bindings(ast.iter_child_nodes(node))
