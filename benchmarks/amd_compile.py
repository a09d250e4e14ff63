"""Times the way from source text to an HSACO in a running process, with no cache."""

import argparse
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.timing import best_time
from treadle.amdgpu.assembler import assemble
from treadle.amdgpu.compiler import compile_kernels
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text
from treadle.support.source import Source
from treadle.support.timing import readable

EXAMPLES = Path(__file__).parent.parent / "examples"


def build(path: Path, text: str) -> object:
    if path.suffix != ".loom":
        return assemble(Source(str(path), text))
    module = parse_text(text, str(path))
    names = [op["symbol"] for op in module.ops if op.name == "kernel.def"]
    kernels = [specialize(module, name) for name in names]
    return compile_kernels(kernels, kernels[0].chip or "gfx1201")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.amd_compile", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=".loom or .s files")
    files = parser.parse_args().files
    print(f"{'':18}{'first':>10}{'warm':>10}")
    for path in files or [*sorted(EXAMPLES.glob("*.loom")), *sorted(EXAMPLES.glob("*.s"))]:
        work = partial(build, path, path.read_text())
        began = perf_counter()
        work()
        times = perf_counter() - began, best_time(work, 0.5)
        print(f"{path.name:18}" + "".join(f"{readable(t * 1e9):>10}" for t in times), flush=True)


if __name__ == "__main__":
    main()
