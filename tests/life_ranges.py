"""nvdisasm's life ranges, and how the lifter's definitions, uses and liveness differ from them."""

import re
from collections import Counter
from functools import reduce
from operator import or_

from sass_witnesses import nvdisasm

from treadle.sass.analysis.liveness import Liveness
from treadle.sass.containers import open_code
from treadle.sass.dialect import Graph, mask_of, register
from treadle.sass.dialect.flow import defined_by, used_by
from treadle.sass.lifting import lift

_FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_STACK_POINTER = register("R", 1).bit


def marks(listing):
    """{kernel: {offset: (defined, used, live through, live at a label just before)}}, as masks."""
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
        found[name], at_label = {}, 0
        for line, row in rows:
            masks = [
                sum(columns.get(m.start(), 0) for m in re.finditer(p, row))
                for p in (r"[x^]", "[xv]", ":")
            ]
            if offset := re.match(r"\s*/\*([0-9a-f]+)\*/", line):
                found[name][int(offset[1], 16)], at_label = (*masks, at_label), 0
            elif line.startswith(".L_"):
                at_label = masks[2]
    return found


def differences(path, listing=None):
    """How many instructions agree, and how many differ in each way."""
    theirs, counts = marks(listing or nvdisasm(path, "-c", "-plr", "-lrm", "narrow")), Counter()
    for kernel in open_code(path).select().kernels():
        counts.update(kind for _, kind, _ in kinds(lift(kernel), theirs.get(kernel.name, {})))
    return counts


def kinds(function, theirs):
    """Each instruction with each way in which it differs, and the registers concerned."""

    def marked(op):
        """nvdisasm's own operands. At a return, all that it holds live is used."""
        defined, used, through, _ = theirs.get(op["at"], (0, 0, 0, 0))
        used |= through * (op.trivia.flow == "return")
        return defined, used | mask_of(op.trivia.kept)

    live, dropped = Liveness(function), _dropped_at_labels(function, theirs)
    plain = _plainly_live(function, lambda op: (defined_by(op), used_by(op)))
    by_marks = _plainly_live(function, marked)
    for block in function.blocks:
        for op, after in zip(block.ops[:-1], live.after_each(block), strict=True):
            if op["at"] not in theirs:
                continue
            defined, used, through, _ = theirs[op["at"]]
            yield op, "instructions", 0
            if unlike := defined ^ op.trivia.defined | used ^ mask_of(op.trivia.reads):
                yield op, "operands of " + op.name[5:].partition("_")[0], unlike
            here, there = after & ~(defined | used | through), through & ~after
            for side, rest, reason in (
                ("here", here, ("dropped at a label", dropped[op])),
                ("there", there & ~_STACK_POINTER, ("before a guarded write", plain[op])),
            ):
                by_operands = -1 if op.trivia.flow == "return" else plain[op] ^ by_marks[op]
                for why, mask in reason, ("other operands", by_operands), ("", -1):
                    if rest & mask:
                        yield op, f"live only {side}: {why or 'unexplained'}", rest & mask
                    rest &= ~mask


def _plainly_live(function, operands):
    """What is live after each op, given what each defines and uses, with no regard to guards."""
    graph, found = Graph(function), {}

    def before(block, mask):
        for op in block.ops[-2::-1]:
            defined, used = operands(op)
            found[op], mask = mask, mask & ~defined | used
        return mask

    used = [before(block, 0) for block in function.blocks]
    live = graph.live_in(used, [~before(block, -1) for block in function.blocks])
    for at, block in enumerate(function.blocks):
        before(block, graph.live_out(at, live))
    return found


def _dropped_at_labels(function, theirs):
    """For each op, what nvdisasm has live at a later label, with no write on the way there."""
    found, entering = {}, {}
    for block in reversed(function.blocks):
        mask = reduce(or_, (entering.get(to, 0) for to in block.successors()), 0)
        for op in block.ops[-2::-1]:
            defined, used, through, at_label = theirs.get(op["at"], (0, 0, 0, 0))
            found[op] = mask = mask & ~(defined | used | through)
            mask |= at_label
        entering[block] = mask
    return found
