"""Runs both modes of `regalloc` over whole libraries, and prints a row for each chip.

With no library named, it takes all those of the bitsandbytes wheel. For PyTorch's flash attention:

    PYTHONPATH=tests python -m benchmarks.regalloc libtorch_cuda.so --fn '*flash_fwd*' --sample 100

A kernel counts as recoloured only if it passes the check with other bytes than it had. It
counts as fixed if conventions decide all its registers, as in one that only exits. `accepted`
counts ptxas's own code that passes the check of a rewrite, and `alone` with no original.
"""

import argparse
import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random
from time import process_time

from sass_witnesses import BUILDS, bitsandbytes

from treadle.cli.sass2mlir.inputs import skip_unsupported
from treadle.sass.allocation import allocate, reallocate
from treadle.sass.check import Rejected, check, check_hazards, snapshot
from treadle.sass.containers import Kernel, Label, Selection, map_kernels, open_code
from treadle.sass.containers.kernel import WORD
from treadle.sass.lifting import lift

COLUMNS = ("kernels", "accepted", "alone", "pinned", "checked", "recoloured", "fixed")
COLUMNS += ("values", "moved", "registers", "saved", "fewer", "stalls", "waits")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.regalloc", description=__doc__)
    parser.add_argument("libraries", nargs="*")
    parser.add_argument("--arch", help="only this chip's code")
    parser.add_argument("--fn", action="append", default=[], metavar="GLOB")
    parser.add_argument("--sample", type=int, metavar="N", help="so many kernels for each chip")
    parser.add_argument("--time", action="store_true", help="time allocation in the first library")
    options = parser.parse_args()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for library in options.libraries or map(bitsandbytes, BUILDS):
        selection = open_code(library).select(options.arch, options.fn)
        skip_unsupported(selection)
        if options.time:
            return _time(selection)
        for label, tally in _tallies(selection, options.sample):
            for row in (label.chip, "all") if tally else ():
                totals[row].update(tally)
    print(f"{'':8}" + "".join(f"{column:>11}" for column in COLUMNS))
    for row in sorted(totals, key=lambda row: (row == "all", len(row), row)):
        print(f"{row:8}" + "".join(f"{totals[row][column]:11}" for column in COLUMNS))


def _tallies(selection: Selection, sample: int | None) -> Iterator[tuple[Label, Counter[str]]]:
    taken = _sample(selection, sample) if sample else None

    def work(kernel: Kernel) -> Counter[str]:
        return _tally(kernel) if not taken or (kernel.chip, kernel.name) in taken else Counter()

    return map_kernels(work, selection)


def _sample(selection: Selection, count: int) -> set[tuple[str, str]]:
    names = defaultdict(set)
    for label, _ in map_kernels(lambda kernel: None, selection):
        names[label.chip].add(label.name)
    return {
        (chip, name)
        for chip, own in names.items()
        for name in Random(0).sample(sorted(own), min(count, len(own)))
    }


def _tally(kernel: Kernel) -> Counter[str]:
    gc.collect(0)
    gc.disable()
    function, tally = lift(kernel), Counter(kernels=1)
    try:
        check_hazards(function, settled=True)
        tally["alone"] = 1
    except Rejected as error:
        print(f"{kernel.chip} {kernel.name}, alone: {error.reason}", file=sys.stderr)
    try:
        tally["accepted"] = check(snapshot(function), function, settled=True).code == kernel.code
        tally["pinned"] = reallocate(function, pinned=True)[0].code == kernel.code
        lowered, (done, _, _, stalls, waits) = reallocate(function)
    except Rejected as error:
        print(f"{kernel.chip} {kernel.name}: {error.reason}", file=sys.stderr)
        return tally
    tally.update(checked=1, recoloured=lowered.code != kernel.code, stalls=stalls, waits=waits)
    tally.update(
        fixed=not done.movable, values=done.movable, moved=done.moved, registers=done.before
    )
    tally.update(saved=done.before - done.after, fewer=done.after < done.before)
    return tally


def _time(selection: Selection) -> None:
    """The five kernels nearest to 5,000 instructions, once each, so that nothing is remembered."""
    gc.disable()
    for kernel in sorted(selection.kernels(), key=lambda k: abs(len(k.code) - 5000 * WORD))[:5]:
        function, start = lift(kernel), process_time()
        allocate(function)
        seconds = process_time() - start
        print(f"{kernel.chip}: {len(kernel.code) // WORD} instructions, {seconds:.2f} s")


if __name__ == "__main__":
    main()
