"""The ops of wave form that touch memory. A truth value in memory is a byte."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.codegen.builder import Lanes
from treadle.codegen.emit import lowered
from treadle.codegen.lanewise import lanewise
from treadle.intent.providers.mojo.bodies import bare
from treadle.intent.providers.mojo.values import dtype, room
from treadle.ir.core import Op
from treadle.loom.dialects import OPS

if TYPE_CHECKING:
    from treadle.intent.providers.mojo.printer import Printer

# Each ordering, and what is left of it without a write.
_ORDERINGS = {
    "relaxed": ("RELAXED", "RELAXED"),
    "acquire": ("ACQUIRE", "ACQUIRE"),
    "release": ("RELEASE", "RELAXED"),
    "acq_rel": ("ACQUIRE_RELEASE", "ACQUIRE"),
    "seq_cst": ("SEQUENTIAL", "SEQUENTIAL"),
}
_LEVELS = {"l1": 1, "l2": 2, "l3": 3, "none": 4}


def _stored(value: Lanes) -> Lanes:
    return value.resize(8, False) if value.element == "i1" else value


def _mask(printer: Printer, op: Op, length: int) -> Lanes:
    """It is false in any spare lanes."""
    mask, lanes = printer.optional(op, "mask"), room(length)
    if lanes == length:
        return mask or printer.constant("i1", length, 1)
    listed = ", ".join(str(lane < length) for lane in range(lanes))
    present = printer.express("i1", length, f"Mask[{lanes}]({listed})")
    return mask & present if mask else present


def load(printer: Printer, op: Op, buffer: Lanes, offset: Lanes) -> Lanes:
    wanted, length = lowered(op.result.type)
    element, mask = "i8" if wanted == "i1" else wanted, _mask(printer, op, length)
    if mask.known and offset.length == 1:
        value = printer.load(element, length, buffer, offset)
    elif length == 1:
        zero = printer.constant(element, 1, 0)
        [value] = printer.choose(
            mask, lambda: [printer.load(element, 1, buffer, offset)], lambda: [zero]
        )
    else:
        name = "load_masked" if offset.length == 1 else "load_each"
        template = f"{name}[{dtype(element)}, {room(length)}]({{}}, {{}}, {{}})"
        value = printer.express(element, length, template, buffer, offset, mask, movable=False)
    return value.ne(0) if wanted == "i1" else value


def store(printer: Printer, op: Op, value: Lanes, buffer: Lanes, offset: Lanes) -> None:
    value, mask = _stored(value), _mask(printer, op, value.length)
    if mask.known and offset.length == 1:
        name = "stream" if op.get("streaming") else "store"
        printer.line(name + "({}, {}, {})", value, buffer, bare(offset))
    elif value.length == 1:
        with printer.inside(printer.open("if {}:", mask)):
            printer.line("store({}, {}, {})", value, buffer, offset)
    else:
        each = f"store_each[{dtype(value.element)}, {value.length}]"
        name = "store_masked" if offset.length == 1 else each
        printer.line(name + "({}, {}, {}, {})", value, buffer, offset, mask)


def prefetch(printer: Printer, op: Op, buffer: Lanes, offset: Lanes) -> None:
    level, write = _LEVELS[op.get("locality", "l1")], op.get("intent") == "write"
    printer.line(f"fetch[{level}{', write=True' * write}]({{}}, {{}})", buffer, bare(offset))


def fence(printer: Printer, op: Op) -> None:
    if op["ordering"] != "relaxed":
        printer.line(f"fence[Ordering.{_ORDERINGS[op['ordering']][0]}]()")


def atomic(printer: Printer, op: Op, value: Lanes, buffer: Lanes, offset: Lanes) -> list[Lanes]:
    """Mojo lacks most updates, so those are loops that compare and exchange."""
    kind, (ordering, reading) = op["kind"], _ORDERINGS[op["ordering"]]
    word = _stored(value).bits()
    scalar, place = f"Atomic[{word.type}]", f"at[{word.type}]({{}}, {{}})"

    def from_word(bits: Lanes) -> Lanes:
        return bits.ne(0) if value.element == "i1" else bits.cast("bitcast", value.element)

    def read(ordering: str) -> Lanes:
        template = f"{scalar}.load[ordering=Ordering.{ordering}]({place})"
        return printer.effect(word.element, template, buffer, offset)

    def exchange(old: Lanes, new: Lanes) -> Lanes:
        name = f"compare_exchange[Ordering.{ordering}, Ordering.{reading}]"
        words = (_stored(each).bits() for each in (old, new))
        return printer.effect(word.element, name + "({}, {}, {}, {})", buffer, offset, *words)

    if kind == "load":
        old = read(reading)
    elif expected := printer.optional(op, "expected"):
        old = exchange(expected, value)
    elif kind == "addi" and value.element != "i1":
        template = f"{scalar}.fetch_add[ordering=Ordering.{ordering}]({place}, {{}})"
        old = printer.effect(word.element, template, buffer, offset, value)
    else:
        loop = printer.loop([read("RELAXED")])
        [old], new = loop.values, value
        if not kind.startswith("xchg"):
            update = Op(OPS[f"scalar.{kind}"], [op["value"]] * 2, [op["value"].type])
            new = lanewise(update, [from_word(old), value])
        found = exchange(old, new)
        loop.repeat_if(found.ne(old), [found])
    return [from_word(old)] * len(op.results)
