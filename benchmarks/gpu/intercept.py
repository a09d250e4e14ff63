"""A PyTorch program alone, captured, and with the registers of its kernels reallocated."""

import csv
import glob
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.gpu.jobs import Job
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.rows import SKIPPED, Row

_SASS2MLIR = "import sys; from treadle.cli.sass2mlir import main; sys.exit(main())"


def checks(machine: Machine) -> Iterator[Job | Row]:
    if not machine.is_nvidia:
        yield Row("pytorch", SKIPPED, "needs an NVIDIA card")
    elif not find_spec("torch"):
        yield Row("pytorch", SKIPPED, "needs torch")
    else:
        yield Job("pytorch", "intercept:check", seconds=300)


def check(machine: Machine) -> Iterator[Row]:
    """PyTorch's modules hold thousands of kernels, so only those that ran are lifted."""
    folder, config = machine.scratch / "captures", machine.scratch / "reallocate.toml"
    wanted = _run(*machine.program).stdout

    def intercepted(*flags: str) -> str:
        command = sys.executable, "-c", _SASS2MLIR, "intercept", f"--out={folder}", *flags
        done = _run(*command, "--", *machine.program)
        if done.stdout != wanted:
            raise AssertionError(f"with {flags[0]} it prints {done.stdout}, and not {wanted}")
        return done.stderr

    said = intercepted("--no-lift")
    with open(folder / "run.csv", newline="", encoding="utf-8") as file:
        launches = list(csv.DictReader(file))
    names = {row["kernel"] for row in launches}
    captured = sorted({row["kernel"] for row in launches if row["files"]})
    if not captured:
        raise RuntimeError(f"of {len(launches)} launches, none had its kernel captured: {said}")
    note = f"equal bits; {len(launches)} launches, {len(captured)} of {len(names)} kernels captured"
    yield Row("pytorch captured", note=note, figures={"uncaptured": sorted(names - {*captured})})
    for package in sorted(set(re.findall(r"No module named '(\w+)", said))):
        yield Row("pytorch's packed kernels", SKIPPED, f"needs {package}")

    globs = list(map(glob.escape, captured))
    config.write_text(f'[[pass]]\nname = "reallocate"\nmode = "apply"\nfn = {json.dumps(globs)}\n')
    said = intercepted("--apply", f"--config={config}", *(f"--filter={each}" for each in globs))
    rewritten = set(re.findall(r"reallocate: \S+ (\S+): \d+ sites? rewritten", said))
    if not rewritten or "the driver refused" in said:
        raise RuntimeError(f"the driver got no rewritten kernel, or refused one: {said}")
    lifted = len(list(folder.glob("*.mlir")))
    note = f"equal bits; {len(rewritten)} of {len(captured)} kernels rewritten, {lifted} lifted"
    yield Row("pytorch reallocated", note=note, figures={"rewritten": sorted(rewritten)})


def _run(*command: str) -> subprocess.CompletedProcess:
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, file=sys.stderr, flush=True)
    if done.returncode or not done.stdout:
        raise RuntimeError(f"status {done.returncode}: {done.stderr[-200:]}")
    return done
