"""nvdisasm's life ranges, and how the lifter's definitions, uses and liveness differ from them."""

import re
from collections import Counter

from sass_witnesses import nvdisasm

from treadle.sass.analysis.liveness import Liveness
from treadle.sass.containers import open_code
from treadle.sass.dialect import Graph, mask_of, register
from treadle.sass.dialect.conventions import usage
from treadle.sass.dialect.flow import defined_by, used_by
from treadle.sass.lifting import lift

_FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_STACK_POINTER = register("R", 1).bit


def marks(listing):
    """{kernel: {offset: (defined, used, live through)}}, as masks."""
    found = {}
    for name, body in re.findall(
        r"\.section\s+\.text\.([^,\s]+)(.*?)(?=\.section\s|\Z)", listing, re.S
    ):
        rows = [(line, line[line.rfind("// |") :]) for line in body.splitlines() if "// |" in line]
        last = next(at for at, (_, row) in enumerate(rows) if "#" in row)
        titles = [_FILES.get(title.strip()) for title in rows[0][1].split("|")]
        digits = [row for _, row in rows[1 : last + 1]]
        columns = {}
        for column in re.finditer(r"\d", digits[-1]):
            at = column.start()
            file = titles[digits[-1].count("|", 0, at)]
            if file:
                columns[at] = register(file, int("".join(row[at] for row in digits))).bit
        found[name] = {}
        for line, row in rows:
            if offset := re.match(r"\s*/\*([0-9a-f]+)\*/", line):
                masks = [
                    sum(columns.get(m.start(), 0) for m in re.finditer(p, row))
                    for p in (r"[x^]", "[xv]", ":")
                ]
                found[name][int(offset[1], 16)] = masks
    return found


def differences(path, listing=None):
    """How many instructions agree, and how many differ in each way."""
    theirs, counts = marks(listing or nvdisasm(path, "-c", "-plr", "-lrm", "narrow")), Counter()
    for kernel in open_code(path).select().kernels():
        function = lift(kernel)
        live, ops = Liveness(function), function.instructions()
        opaque = any("reads" in op.attrs or "2P" in op.name or "P2R" in op.name for op in ops)
        graph = Graph(function)
        coarse = usage(function, graph).live_in
        for at, block in enumerate(function.blocks):
            plain, mask = {}, graph.live_out(at, coarse)
            for op in block.ops[-2::-1]:
                plain[op], mask = mask, mask & ~defined_by(op) | used_by(op)
            for op, after in zip(block.ops[:-1], live.after_each(block), strict=True):
                if op["at"] not in theirs.get(kernel.name, ()):
                    continue
                defined, used, through = theirs[kernel.name][op["at"]]
                shape, reads = op.trivia, mask_of(op.trivia.reads)
                counts["instructions"] += 1
                if defined != shape.defined or used != reads:
                    counts["operands of " + op.name[5:].partition("_")[0]] += 1
                ours = after & ~defined & ~used
                if not opaque:
                    counts["lives compared"] += 1
                    counts["live only here"] += bool(ours & ~through)
                    through &= ~_STACK_POINTER
                    counts["live there past a guarded write"] += bool(through & ~after & plain[op])
                    counts["live only there"] += bool(through & ~plain[op])
    return counts
