"""Amounts of memory, as people write them."""

from __future__ import annotations

import math
import re

from ortkit.errors import InputError

_PREFIXES = ("", "K", "M", "G", "T")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([KMGT])I?)?B?", re.ASCII | re.IGNORECASE)


def parse(size: object) -> int:
    """Returns the bytes in a number or in text such as `2G`. A prefix is a power of 1024, as for Docker and Slurm."""
    if (found := _SIZE.fullmatch(str(size).strip())) and (
        count := int(float(found[1]) * 1024 ** _PREFIXES.index((found[2] or "").upper()))
    ):
        return count
    raise InputError(f"--max-memory must be a size such as 2G or 500M, not {size!r}")


def as_limit(count: float) -> str:
    """Returns a number of bytes, rounded up, in the form that `parse_size` reads."""
    return f"{math.ceil(count / 2**20)}M" if count < 10 * 2**30 else f"{math.ceil(count / 2**30 * 10) / 10}G"
