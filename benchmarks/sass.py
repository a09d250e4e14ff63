"""Times `treadle disasm` and `sass2mlir`, as whole processes, beside nvdisasm.

nvdisasm reads only cubins, and would take minutes over a library. So it gets the largest cubin of
each chip, already unpacked, and its time is scaled to the library's count of instructions. That
spares it most of its starts. For life ranges it gets the first and the last of those.
Run with PYTHONPATH=tests, where the witnesses are.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from sass_passes import config_text
from sass_witnesses import bitsandbytes, compiled, tool

from treadle.sass.containers import Cubin, open_code
from treadle.sass.containers.kernel import WORD
from treadle.sass.containers.listing import keep_supported
from treadle.sass.passes.plugins import LOCAL
from treadle.sass.patch.rewrite import EXITS, offsets_of

TREADLE, SASS2MLIR = (Path(sys.executable).with_name(name) for name in ("treadle", "sass2mlir"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sass", description=__doc__)
    parser.add_argument("library", nargs="?", help="by default, bitsandbytes' for CUDA 13.0")
    parser.add_argument("--arch", help="only this chip's code")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(f"{'':24}{'instructions':>13}{'ours, s':>10}{'nvdisasm, s':>13}{'ratio':>8}")
        _library(options.library or bitsandbytes(), options.arch, Path(folder))
        _small(Path(folder))
        _growth(Path(folder))
        _rewriting(Path(folder))


def _library(path: Path, arch: str | None, folder: Path) -> None:
    selection = open_code(path).select(arch)
    keep_supported(selection)
    count = sum(len(kernel.code) for kernel in selection.kernels()) // WORD
    by_size = sorted(selection.modules, key=lambda module: module.entry.size)
    largest = {module.chip: module for module in by_size}
    cubins = [selection.file.cubin(largest[chip]) for chip in selection.chips if chip in largest]
    listing = count * _pace(cubins, [], folder)
    ranges = count * _pace([cubins[0], cubins[-1]], ["-plr", "-lrm", "narrow"], folder)
    which = [path, *(["--arch", arch] if arch else [])]
    _row("disasm", count, _seconds([TREADLE, "disasm", *which]), listing)
    lift = [SASS2MLIR, "lift", *which, "-q", "-o", f"{folder}/lifted/"]
    _row("lift", count, _seconds(lift, 1), listing)
    _row("liveness", count, _seconds([SASS2MLIR, "liveness", *which, "-q"], 1), ranges)


def _pace(cubins: list[Cubin], flags: list[str], folder: Path) -> float:
    """nvdisasm's seconds for each instruction."""
    seconds, path = 0.0, folder / "sample.cubin"
    for cubin in cubins:
        path.write_bytes(cubin.data)
        seconds += _seconds([tool("nvdisasm"), "-c", *flags, path], 1)
    return seconds * WORD / sum(len(kernel.code) for cubin in cubins for kernel in cubin.kernels)


def _small(folder: Path) -> None:
    path = compiled("control", "sm_90")
    kernel = Cubin(path.read_bytes()).kernel("saxpy")
    ours = _seconds(
        [SASS2MLIR, "lift", path, "--fn", "saxpy", "-q", "-o", folder / "saxpy.mlir"], 10
    )
    theirs = _seconds([tool("nvdisasm"), "-c", "-fun", str(kernel.symbol), path], 10)
    _row("lift, one small kernel", len(kernel.code) // WORD, ours, theirs)


def _growth(folder: Path) -> None:
    """One kernel, with its loops and branches, over and over. Each size is four times the last."""
    code = Cubin(compiled("control", "sm_90").read_bytes()).kernel("stack").code
    last = offsets_of(code, EXITS)[-1]
    path, module = folder / "long.code", folder / "long.mlir"
    for size in (4_000, 16_000, 64_000):
        path.write_bytes(code[:last] * (size * WORD // last) + code[last : last + WORD])
        count, theirs = (
            path.stat().st_size // WORD,
            _seconds([tool("nvdisasm"), "-b", "SM90", path], 1),
        )
        lift = [SASS2MLIR, "lift", path, "--arch", "sm_90", "-q", "-o", module]
        _row("lift, one long kernel", count, _seconds(lift, 2), theirs)
        _row("lower it", count, _seconds([SASS2MLIR, "lower", module, "-q"], 1), theirs)


def _rewriting(folder: Path) -> None:
    """The kernel nearest to 5,000 instructions, with the four local passes. The goal is 1 s."""
    kernels = open_code(bitsandbytes()).select("sm_90").kernels()
    kernel = min(kernels, key=lambda each: abs(len(each.code) - 5000 * WORD))
    (path := folder / "long.cubin").write_bytes(kernel.cubin.data)
    for title, names in ("apply, four passes", LOCAL), ("apply, reallocate", ["reallocate"]):
        (config := folder / "passes.toml").write_text(config_text(*names, mode="apply"))
        flags = ["--config", config, "--fn", kernel.name, "-q", "-o", folder / "patched.cubin"]
        ours = _seconds([SASS2MLIR, "apply", path, *flags])
        theirs = _seconds([tool("nvdisasm"), "-c", "-fun", str(kernel.symbol), path])
        _row(title, len(kernel.code) // WORD, ours, theirs)


def _seconds(command: list, runs: int = 3) -> float:
    """The best wall-clock time."""
    times = []
    for _ in range(runs):
        start = perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(perf_counter() - start)
    return min(times)


def _row(title: str, count: int, ours: float, theirs: float) -> None:
    print(f"{title:24}{count:13}{ours:10.2f}{theirs:13.2f}{theirs / ours:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
