"""Writes docs/findings.md from the table of codes: `python tools/findings_page.py`."""

from __future__ import annotations

import itertools
from pathlib import Path

from ortkit.catalog.codes import CODES

_INTRODUCTION = """\
# Findings

`tools/findings_page.py` generates this page from the table that the code uses.

To the doctor, an `error` is a fault of the environment, and makes the verdict `broken`. A driver or GPU that is
missing, failing or occupied is the machine's fault: it is a `warning`, and makes the verdict `no-gpu`. Other warnings
are for what works now but is fragile, or would fail only for a few operators. Consequences of a cause appear in its
evidence, not as findings.

The last column says whether [`ortkit explain`](explain.md) can find it in a log.
"""


def page() -> str:
    lines = [_INTRODUCTION]
    for group, codes in itertools.groupby(CODES.items(), lambda item: item[1].group):
        lines += [f"## {group}", "", "| Code | Meaning | In a log |", "|---|---|---|"]
        lines += [*(f"| `{name}` | {code.meaning} | {'yes' if code.advice else 'no'} |" for name, code in codes), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/findings.md").write_text(page(), encoding="utf-8")
