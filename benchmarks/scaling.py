"""Runs every command and entry point on an input and on one ten times as large.

Each run is a new process with an empty cache. A third run, of size 1, gives the cost of starting.
`growth` is the large run's cost beyond that over the small run's, so 10 is in step with the job.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import growing

FACTOR = 10
TOO_FAST = 15
# A smaller cost beyond starting is lost in the noise, and counts as this much.
LEAST_SECONDS, LEAST_MEGABYTES = 0.05, 4

AMD, NVIDIA = "--target=amdgpu:gfx1201", "--target=cuda:sm_90"
ONCE = "--iterations=1 --min-time-ms=0 --max-batches=1 --batch-size=1 --input-ring-count=1"

# Files that a command makes from others. `growing` writes the rest.
MADE = {
    "long.loombc": "treadle format long.loom --output=long.loombc",
    "long.hsaco": "treadle asm long.s",
    "many.hsaco": "treadle asm many.s",
    "long.cubin": f"treadle compile long.loom {NVIDIA} -o long.cubin",
    "many.cubin": f"treadle compile many.loom {NVIDIA} -o many.cubin",
    "branches.cubin": f"treadle compile branches.loom {NVIDIA} -o branches.cubin",
    "branches.mlir": "sass2mlir lift branches.cubin -o branches.mlir",
    "x.npy": "python -c \"import numpy; numpy.save('x.npy', numpy.ones({n} * 256, 'f4'))\"",
}

# A command, and the small input's size. A line that opens with a `.py` file is Python to run on it.
ROWS = [
    ("treadle format long.loom", 1000),
    ("treadle format many.loom --to=bc --output=out", 300),
    ("treadle format long.loombc", 1000),
    ("treadle lint long.loom", 1000),
    ("treadle link many.loom --root=@k0 -o out", 300),
    ("treadle test long.loom", 30),
    ("treadle test long.loom --device=reference", 200),
    ("treadle test long.loom --device=amdgpu:emulator", 30),
    ("treadle test many.loom", 10),
    ("treadle test branches.loom", 15),
    ("treadle test deep.loom", 3),
    ("treadle test parameters.loom", 6),
    ("treadle test vector.loom", 25),
    ("treadle test cases.loom", 100),
    ("treadle test data.loom", 20_000),
    (f"treadle bench cases.loom {ONCE}", 50),
    ("treadle compile long.loom --target=cpu:aarch64 -o out", 30),
    (f"treadle compile long.loom {AMD} -o out", 100),
    (f"treadle compile many.loom {AMD} -o out", 10),
    (f"treadle compile branches.loom {NVIDIA} -o out", 40),
    ("treadle explain long.loom -o out", 100),
    (f"treadle explain branches.loom {AMD} -o out", 100),
    ("treadle test stages.py", 6),
    (f"treadle bench data.py --shape R={{n}},C=256 {ONCE}", 10_000),
    ("treadle compile long.py --target=triton:sm_90 --stage=source", 40),
    ("treadle compile stages.py --target=cutile:sm_100 --stage=source", 20),
    ("treadle compile stages.py --target=mojo --stage=source", 10),
    ("treadle compile stages.py --target=weft --stage=source", 10),
    ("treadle compile long.py --target=cpu:riscv64 -o out", 10),
    ("treadle explain stages.py -o out", 2),
    ("long.py k(*inputs, y)", 20),
    ("stages.py k(*inputs, y)", 4),
    ("deep.py k(*inputs, y)", 6),
    ("parameters.py k(*inputs, y)", 6),
    ("data.py k.run(*inputs)", 10_000),
    ("long.py treadle.compile(k, target='reference').run(*inputs)", 100),
    ("stages.py treadle.generate(k, target='cpu').program", 20),
    ("call.py for _ in range({n}): k(x, y)", 100_000),
    ("call.py for _ in range({n}): k(x0=x, y=y)", 50_000),
    ("call.py for _ in range({n}): k.run(x)", 50_000),
    ("call.py for _ in range({n}): k.prepare(x).launch()", 5000),
    ("python -c \"import sys, treadle; treadle.load(sys.argv[1])['k0']\" many.loom", 300),
    ("treadle asm long.s -o out", 400),
    ("treadle asm many.s -o out", 50),
    ("treadle disasm long.hsaco", 400),
    ("treadle disasm many.hsaco", 50),
    ("treadle inspect many.hsaco --json", 50),
    ("treadle run long.s axpy 2.0 in:x.npy out:y.npy:f32:256 256", 20),
    ("treadle run axpy.s axpy --grid {n} 2.0 in:x.npy out:y.npy:f32:{n}x256 0x7fffffff", 10_000),
    ("treadle disasm many.cubin", 100),
    ("treadle inspect many.cubin", 100),
    ("sass2mlir lift branches.cubin", 400),
    ("sass2mlir harvest many.cubin -o harvest/", 100),
    ("sass2mlir lower branches.mlir -o out", 400),
    ("sass2mlir roundtrip long.cubin", 500),
    *((f"sass2mlir {name} branches.cubin", 400) for name in ("crosscheck", "cfg", "defuse")),
    *((f"sass2mlir {name} long.cubin", 500) for name in ("liveness", "uniform")),
    ("sass2mlir regalloc branches.mlir --free -o out", 400),
    ("sass2mlir apply long.cubin", 500),
    ("sass2mlir apply many.cubin", 100),
    ("sass2mlir remap branches.mlir --overlay branches.cubin --slot k -o out", 400),
    ("sass2mlir intercept --replace branches.mlir -- true", 400),
    ("treadle doctor", 0),
]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Failure(Exception):
    """A command ended with an error."""


def run(command: str, n: int, root: Path) -> Cost:
    """Makes the command's files at size `n`, then runs it."""
    (folder := root / str(n)).mkdir(parents=True, exist_ok=True)
    words = shlex.split(command := command.format(n=n))
    for word in words:
        _make(word.rpartition(":")[2], n, folder, command)
    if words[0].endswith(".py"):
        file, code = command.split(" ", 1)
        words = ["python", "-c", f"from {file.removesuffix('.py')} import *\n{code}"]
    words[0] = str(Path(sys.executable).with_name(words[0]))
    with TemporaryDirectory() as cache:
        # One thread, since idle workers spin.
        settings = os.environ | {"TREADLE_CACHE_DIR": cache, "TREADLE_NUM_THREADS": "1"}
        settings |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
        with subprocess.Popen(
            words, cwd=folder, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            said = process.stderr.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise Failure(f"at size {n}: {said.strip()[-400:]}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _make(name: str, n: int, folder: Path, asker: str) -> None:
    write = getattr(growing, name.replace(".", "_"), None) if "." in name else None
    if write:
        (folder / name).write_text(write(n))
    elif name in MADE and MADE[name].format(n=n) != asker and not (folder / name).exists():
        run(MADE[name], n, folder.parent)


def measure(command: str, n: int, root: Path) -> tuple[str, bool]:
    """A row's figures, and whether either cost grew faster than the job."""
    if not n:
        seconds, megabytes = run(command, 1, root)
        return f"{'':7}{seconds:7.2f}{'':22}{megabytes:7.0f}{'':22}", False
    costs = [min(run(command, size, root) for _ in range(2)) for size in (1, n)]
    costs.append(run(command, FACTOR * n, root))
    text, too_fast = f"{n:7}", False
    for (start, small, large), least, digits in zip(
        zip(*costs, strict=True), (LEAST_SECONDS, LEAST_MEGABYTES), (2, 0), strict=True
    ):
        growth = max(large - start, 0) / max(small - start, least)
        too_fast |= growth > TOO_FAST
        text += "".join(f"{cost:7.{digits}f}" for cost in (start, small, large))
        text += f"{growth:7.1f}{'!' if growth > TOO_FAST else ' '}"
    return text, too_fast


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows that hold one of these")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the inputs here")
    options = parser.parse_args()
    rows = [row for row in ROWS if any(word in row[0] for word in options.words or [""])]
    print(f"{'':7}{'CPU time, s':^29}{'peak memory, MB':^29}")
    print(f"{'size':>7}" + f"{'start':>7}{'small':>7}{'large':>7}{'growth':>7} " * 2)
    flagged = failed = 0
    with TemporaryDirectory() as scratch:
        for command, n in rows:
            try:
                figures, too_fast = measure(command, n, (options.keep or Path(scratch)).resolve())
                flagged += too_fast
                print(figures, command.removesuffix(ONCE), flush=True)
            except Failure as failure:
                failed += 1
                print(f"{command} failed {failure}", flush=True)
    print(f"{flagged} of {len(rows)} grew more than {TOO_FAST} times (!), and {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
