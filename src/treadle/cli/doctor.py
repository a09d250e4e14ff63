"""`treadle doctor`: the devices and extras that work here, and how to add the others."""

from __future__ import annotations

import argparse
import io
import json
import platform
from contextlib import redirect_stderr

from treadle.support.version import __version__


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Try every device and extra. The status is 1 if the CPU devices fail."
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def run(args: argparse.Namespace) -> int:
    from treadle.checks.doctor import Finding, findings

    about = {"treadle": __version__, "python": platform.python_version(), "on": platform.machine()}
    if not args.json:
        print(" ".join(f"{name} {value}" for name, value in about.items()))
    found: list[Finding] = []
    with redirect_stderr(io.StringIO()):  # The emulator announces itself.
        for each in findings():
            if not args.json:
                heading = "" if found and found[-1].group == each.group else f"\n{each.group}\n"
                state = "ok" if each.works else "no"
                print(f"{heading}  {state}  {each.name:17}{each.detail}", flush=True)
            found.append(each)
    if args.json:
        print(json.dumps({**about, "findings": [each._asdict() for each in found]}))
    return int(any(each.essential and not each.works for each in found))
