"""`ortkit bundle`."""

from __future__ import annotations

import argparse
import json
import os
import sys

from ortkit.cli import arguments, plan_report
from ortkit.cli.plan import choose
from ortkit.fix import bundle
from ortkit.records import steps
from ortkit.remedies import shells


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if the bundle was written, 1 if nothing fits or a download failed, 2 for bad input."
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder, or an earlier bundle to replace")
    arguments.add_planning(parser)
    arguments.add_download_limit(parser)
    arguments.add_another_machine(parser)


def run(options: argparse.Namespace) -> int:
    bundle.check_folder(options.folder)
    facts, request = arguments.machine(options)
    plan = choose(facts, request._replace(portable=True))
    shown = plan._replace(install=(*plan.install, *plan.keep), keep=(), remove=())
    stream = sys.stderr if options.json else sys.stdout
    print(plan_report.text(plan_report.summary(facts._replace(distributions=()), shown)), file=stream)
    files: list[str] = []
    if plan.feasible:
        print(f"\nDownloading {plan_report.download_size(shown)}.", file=stream, flush=True)
        files = [wheel.file for wheel in bundle.write(facts, plan, options.folder, options.download_timeout).wheels]
        megabytes = sum(os.path.getsize(os.path.join(options.folder, file)) for file in files) / 1e6
        lines = ["", f"Wrote {len(files)} wheels, {plan_report.size(megabytes)}, to {options.folder}."]
        provider = () if facts.provider == "cuda" else ("--provider", facts.provider)
        command = steps.run("ortkit", "fix", "--from-bundle", options.folder, *provider)
        lines += ["On the other machine, run:", *shells.shown(facts, command)]
        print(plan_report.text([*lines, "README.txt in that folder has the commands for plain pip."]), file=stream)
    if options.json:
        print(json.dumps({**plan_report.document(shown, []), "files": files}, indent=2))
    return 0 if plan.feasible else 1
