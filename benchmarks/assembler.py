"""Times the AMD assembler in a running process, beside `clang-22` if that is installed."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from shutil import which

from treadle.amdgpu.assembler import assemble
from treadle.amdgpu.disassembly import disassemble
from treadle.amdgpu.objects import CodeObject
from treadle.support.files import read_source
from treadle.support.timing import Policy, measure, readable, time_once

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.s"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.assembler", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=EXAMPLES, help="the examples")
    print(f"{'best time':24}{'lines':>8}{'asm':>10}{'disasm':>10}{'clang-22':>10}")
    for path in parser.parse_args().files:
        print(_row(path))


def _row(path: Path) -> str:
    source = read_source(path)
    code = CodeObject(assemble(source).data)
    times = [_best(lambda: assemble(source)), _best(lambda: disassemble(code))]
    if which("clang-22"):
        flags = ["-x", "assembler", "-target", "amdgcn-amd-amdhsa", f"-mcpu={code.chip.name}"]
        with tempfile.TemporaryDirectory() as folder:
            command = ["clang-22", *flags, path, "-o", Path(folder, "k.hsaco")]
            times.append(_best(lambda: subprocess.run(command, check=True)))
    return f"{path.name:24}{len(source.text.splitlines()):8}" + "".join(f"{t:>10}" for t in times)


def _best(work) -> str:
    return readable(measure(lambda: time_once(work), Policy()).times[0])


if __name__ == "__main__":
    main()
