"""What holds in every dialect. A subclass checks each op's own rule.

- A value is defined once, and its definition dominates each use, in types and attributes too.
- A terminator is the last op of its block, and branches stay within a region, off its entry.
- A symbol is defined once, at the top level, and its body sees no value from outside.
"""

from __future__ import annotations

import re
from typing import Any

from treadle.ir.core import Block, Module, Op, Region, Value
from treadle.ir.lexer import suggestion
from treadle.support.errors import SourceError
from treadle.support.source import Span


def locate(op: Op, *texts: str, last: bool = False) -> Span | None:
    """Where the op's own text spells the first of `texts` that it holds, or else its name."""
    if op.span is None:
        return None
    source, start, end = op.span
    body = source.text.find("{\n", start, end) if op.regions else -1
    head = source.text[start : end if body < 0 else body]
    name = re.search(rf"(?<![\w%]){re.escape(op.name)}", head)
    for text in texts:
        pattern = re.compile(rf"(?<![\w%@$.-]){re.escape(text)}(?![\w$.-])")
        if found := list(pattern.finditer(head, name.end() if name else 0)):
            name = found[-1 if last else 0]
            break
    return Span(source, start + name.start(), start + name.end()) if name else op.span


def fault(op: Op, code: str, message: str, *texts: str) -> SourceError:
    """An error in `op`, pointing at the first of `texts` that it spells."""
    return SourceError(code, message, locate(op, *texts))


class Verifier:
    """`parents` holds the ops around the one being checked, outermost first."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.symbols: dict[str, Op] = {}
        self.parents: list[Op] = []
        self.regions: list[Region] = []
        self._visible: set[Value] = set()

    def check(self, op: Op) -> None:
        """The op's own rule. The ops in its regions have not been checked yet."""
        if op.kind.verify is not None:
            op.kind.verify(op, self)

    def check_type(self, type: Any, op: Op) -> None:
        """The rule for the type of a value that `op` defines."""

    def run(self) -> None:
        for op in self.module.ops:
            name = op.attrs.get("symbol")
            if name is None:
                message = f"{op.name} cannot stand at the top level; wanted an op that has a symbol"
                raise fault(op, "STRUCTURE/011", message)
            if (first := self.symbols.setdefault(name, op)) is not op:
                notes = [("the first definition is here", locate(first, f"@{name}"))]
                span = locate(op, f"@{name}")
                raise SourceError("SYMBOL/005", f"@{name} is already defined", span, notes)
        for op in self.module.ops:
            self._visible = set()
            self._op(op)

    def resolve(self, op: Op, name: str, wanted: str, *kinds: str) -> Op:
        """The definition of a symbol that `op` names, which must be an op of one of `kinds`."""
        found = self.symbols.get(name)
        if found is None:
            known = [f"@{key}" for key, other in self.symbols.items() if other.name in kinds]
            message = f"@{name} is not defined or declared in this file"
            raise fault(op, "SYMBOL/002", message + suggestion(f"@{name}", known), f"@{name}")
        if kinds and found.name not in kinds:
            message = f"@{name} is a {found.name}, but {op.name} wants {wanted}"
            notes = [("it is defined here", locate(found, f"@{name}"))]
            raise SourceError("SYMBOL/003", message, locate(op, f"@{name}"), notes)
        return found

    def _op(self, op: Op) -> None:
        for result in op.results:
            self.check_type(result.type, op)
        for region in op.regions:
            for block in region.blocks:
                for arg in block.args:
                    self.check_type(arg.type, op)
        self.check(op)
        if op.regions:
            self.parents.append(op)
            for region in op.regions:
                self.regions.append(region)
                if len(region.blocks) == 1:
                    self._visible.difference_update(self._block(region.entry, region))
                else:
                    self._graph(region)
                self.regions.pop()
            self.parents.pop()

    def _block(self, block: Block, region: Region) -> list[Value]:
        """Check a block, and give the values that it has made visible."""
        visible, defined = self._visible, list(block.args)
        visible.update(defined)
        ended = None
        for op in block.ops:
            if ended:
                message = f"{op.name} comes after {ended.name}, which ends the block"
                raise fault(op, "STRUCTURE/012", message)
            if "symbol" in op.attrs:
                raise fault(op, "STRUCTURE/029", f"{op.name} can stand only at the top level")
            if not visible.issuperset(op.uses()):
                self._undominated(op)
            self._op(op)
            if not visible.isdisjoint(op.results):
                raise fault(op, "DOMINANCE/002", f"a result of {op.name} is defined twice")
            visible.update(op.results)
            defined += op.results
            if op.kind.effect == "terminator":
                ended = op
        for target in block.successors():
            if target is region.entry:
                message = f"^{target.label} is the entry block, which no branch may go to"
                raise fault(block.ops[-1], "STRUCTURE/055", message, f"^{target.label}")
        return defined

    def _undominated(self, op: Op) -> None:
        """An op's types may also name what it defines itself."""
        own = {arg for region in op.regions for block in region.blocks for arg in block.args}
        for value in op.uses():
            mine = (value.op is op or value in own) and value not in op.operands
            if value not in self._visible and not mine:
                message = f"{value} is not defined on every path that leads here"
                raise fault(op, "DOMINANCE/001", message, str(value))

    def _graph(self, region: Region) -> None:
        """Walk the dominator tree. A block that nothing reaches may use any value of the region."""
        from treadle.ir.graph import dominators

        children: dict[Block, list[Block]] = {block: [] for block in region.blocks}
        for block in region.blocks:
            if not all(target in children for target in block.successors()):
                raise fault(block.ops[-1], "STRUCTURE/024", "the branch leaves its region")
        parents = dominators(region.entry, Block.successors)
        for block in reversed(region.blocks[1:]):
            if block in parents:
                children[parents[block]].append(block)
        everything: list[Value] = []
        pending: list[Block | list[Value]] = [region.entry]
        while pending:
            item = pending.pop()
            if isinstance(item, Block):
                pending += [defined := self._block(item, region), *children[item]]
                everything += defined
            else:
                self._visible.difference_update(item)
        self._visible.update(everything)
        for block in region.blocks:
            if block not in parents:
                everything += self._block(block, region)
        self._visible.difference_update(everything)
