"""Reads files within a size limit, and replaces them atomically."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from typing import Union

StrPath = Union[str, "os.PathLike[str]"]

MIB = 1 << 20


def read_whole(path: StrPath, limit: int) -> bytes:
    """Returns the content of a file or a pipe.

    Raises `OSError` if it can't be read, or has more than `limit` bytes; `strerror` then names the limit.
    """
    blocks: list[bytes] = []
    with open(path, "rb") as file:
        stated, size = os.fstat(file.fileno()).st_size, 0  # a pipe states no size, and a file can grow
        while max(stated, size) <= limit:
            block = file.read(MIB)
            if not block:
                return b"".join(blocks)
            blocks.append(block)
            size += len(block)
    raise OSError(errno.EFBIG, f"it is larger than the limit of {limit / MIB:g} MiB", os.fspath(path))


@contextlib.contextmanager
def replacing(path: str, suffix: str | None = None) -> Iterator[str]:
    """Yields the name of a temporary file to create, which replaces `path` if the block succeeds.

    A caller that holds a lock can fix the `suffix`, so as to find what a killed process has left.
    """
    temporary = path + (suffix or f".{os.getpid()}.part")
    _discard(temporary)
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        _discard(temporary)
        raise


def write_atomically(path: str, content: bytes, suffix: str | None = None, mode: int | None = None) -> None:
    """Writes a file so that it is seen either as it was or whole, even after a power cut."""
    with replacing(path, suffix) as temporary, open(temporary, "xb") as file:
        if mode is not None:
            os.chmod(temporary, mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def rename_all(moves: Iterable[tuple[StrPath, StrPath]]) -> None:
    """Renames each source to its destination, and renames them all back if one fails."""
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            os.replace(source, destination)
            undo.callback(os.replace, destination, source)
        undo.pop_all()


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)
