"""Small kernels in text, and rewrites of them in text, for the tests of the check."""

import re

from cubins import Function, cubin

from treadle.sass.check import snapshot
from treadle.sass.containers.files import CodeFile
from treadle.sass.isa import format_control, instruction_set
from treadle.sass.lifting import lift

_ORIGIN = re.compile(r"//\s*(new|was (\d+))")


def function_of(text, chip="sm_90a", **facts):
    """Lines are numbered from 0. One that is not the same line of the original ends in `// new`,
    or in `// was 3`; those that follow count on from there."""
    data = cubin({"k": Function(instruction_set(chip).assemble(text), **facts)}, chip)
    function = lift(next(CodeFile(data, "k.cubin").select().kernels()))
    lines, origin = [line for line in text.splitlines() if line.strip()], 0
    for op, line in zip(function.instructions(), lines, strict=True):
        said = _ORIGIN.search(line)
        if said and not said[2]:
            del op.attrs["at"]
        else:
            origin = int(said[2]) if said else origin
            op.attrs["at"] = 16 * origin
            origin += 1
    return function


def original_of(text, chip="sm_90a", **facts):
    return snapshot(function_of(text, chip, **facts))


def edited(text, *changes):
    """`changes` are pairs of what stands in the text and what is to."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def controls(function):
    return [format_control(op["control"]) for op in function.instructions()]
