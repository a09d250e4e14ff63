"""Cloning, substitution and dead-code removal. All of them see values inside types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.ir.core import Block, Op, Region, Type, Value


def substitute(attribute: Any, mapping: Mapping[Any, Any]) -> Any:
    """An attribute with each value and block replaced by its entry in `mapping`, if any."""
    if isinstance(attribute, Value | Block):
        return mapping.get(attribute, attribute)
    if isinstance(attribute, Type):
        return attribute.substitute(mapping)
    if isinstance(attribute, tuple):
        return tuple.__new__(type(attribute), [substitute(item, mapping) for item in attribute])
    if isinstance(attribute, dict):
        return {key: substitute(item, mapping) for key, item in attribute.items()}
    return attribute


def fresh(values: Sequence[Value], mapping: dict[Any, Any], op: Op | None = None) -> list[Value]:
    """Copies of values that are defined together, recorded in `mapping`."""
    copies = [Value(value.type, value.name, op) for value in values]
    mapping.update(zip(values, copies, strict=True))
    for copy in copies:  # A type may name a sibling.
        copy.type = copy.type.substitute(mapping)
    return copies


def clone(op: Op, mapping: dict[Any, Any]) -> Op:
    """A copy of `op` that uses mapped values; `mapping` gains what the copy defines."""
    regions = [clone_region(region, mapping) for region in op.regions]
    operands = [mapping.get(value, value) for value in op.operands]
    copy = Op(op.kind, operands, (), {}, regions, op.span)
    copy.results = fresh(op.results, mapping, copy)
    copy.attrs = substitute(op.attrs, mapping)
    copy.trivia = op.trivia
    return copy


def clone_region(region: Region, mapping: dict[Any, Any]) -> Region:
    blocks = [Block(fresh(block.args, mapping), (), block.label) for block in region.blocks]
    mapping.update(zip(region.blocks, blocks, strict=True))
    for old, new in zip(region.blocks, blocks, strict=True):
        new.ops = [clone(op, mapping) for op in old.ops]
    copy = Region(*blocks)
    if len(blocks) > 1:  # Text order need not be dominance order, so a use may have come first.
        replace_uses(copy, mapping)
    return copy


def replace_uses(region: Region, mapping: Mapping[Any, Any]) -> None:
    """Redirect, in place, every use in `region` of a value that `mapping` holds."""
    pending = list(region.blocks)
    while pending:
        block = pending.pop()
        defined = list(block.args)
        for op in block.ops:
            op.operands = [mapping.get(value, value) for value in op.operands]
            op.attrs = substitute(op.attrs, mapping)
            defined += op.results
            for nested in op.regions:
                pending += nested.blocks
        for value in defined:
            value.type = value.type.substitute(mapping)


def captures(op: Op) -> list[Value]:
    """The values from outside that `op` or anything nested in it uses, in order of first use."""
    if not op.regions:
        return list(dict.fromkeys(value for value in op.uses() if value.op is not op))
    used: dict[Value, None] = {}
    defined: set[Value] = set()
    for inner in op.walk():
        used.update(dict.fromkeys(inner.uses()))
        defined.update(inner.results)
        for region in inner.regions:
            for block in region.blocks:
                defined.update(block.args)
    return [value for value in used if value not in defined]


def remove_dead_code(block: Block, live: set[Value] | None = None) -> bool:
    """Drop ops whose results nothing needs, in place. Says whether an op with effects remains.

    A region of several blocks is kept whole.
    """
    live = set() if live is None else live
    kept = []
    effects = False
    for op in reversed(block.ops):
        effect = op.kind.effect
        needed = effect == "write" or effect == "terminator" or not live.isdisjoint(op.results)
        effects |= effect == "write"
        if any(len(region.blocks) > 1 for region in op.regions):
            needed = effects = True
            live.update(captures(op))
        elif op.regions:
            inner: set[Value] = set()
            acting = [remove_dead_code(region.entry, inner) for region in op.regions]
            effects |= any(acting)
            needed |= any(acting)
            if needed:
                live |= inner
        if needed:
            live.update(op.uses())
            kept.append(op)
    block.ops = kept[::-1]
    return effects
