"""The names, temporaries and control flow of one printed function.

A value gets a variable if its author named it, if it is used twice or in another block, or if its
text is long. Only what a loop or a branch carries is ever assigned twice, and only where a region
ends, so the text of any other value may be printed later than its op.
"""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, ClassVar
from unicodedata import normalize

from treadle.intent.providers.printing.code import Code, call, wrapped
from treadle.ir.core import Block, Op, Region, Value
from treadle.loom.types import Scalar, element_of
from treadle.support.errors import Unsupported
from treadle.support.origins import current_origins
from treadle.support.source import Span

_LONGEST = 56  # Of an expression that goes inside another.
_WORD = re.compile(r"\w+")
_HINTS = {"cmpi": "mask", "cmpf": "test", "select": "chosen", "gpu.iota": "lanes"}
_HINTS |= {"gpu.instance": "program", "gpu.reduce": "reduced", "gpu.scan": "scanned"}
_HINTS |= {"gpu.histogram": "counts", "scf.select": "chosen", "shrui": "bits", "xori": "bits"}
_HINTS |= {"divsi": "quotient", "remsi": "rest", "muli": "product", "mulf": "product"}
_NAMESAKES = ("extsi", "extui", "trunci", "maxsi", "minsi", "gpu.transpose", "gpu.broadcast")


def _roles_in(op: Op) -> dict[Value, str]:
    """Names for the operands of a loop or an access."""
    if op.name == "scf.for":
        return {op.operands[0]: "first", op.operands[1]: "end"}
    roles, shape = {}, op["view"].type.shape if op.get("view") else ()
    for field, ending in ("origin", "0"), ("coordinates", ""):
        for value, extent in zip(op.get(field) or (), shape, strict=False):
            while value.op and value.op.name == "gpu.expand":
                value = value.op.operands[0]
            roles[value] = (getattr(extent, "name", None) or "at").lower() + ending
    return roles


class Library:
    """The functions above a kernel: those of `text`, which go in when code names them, and others.

    In `text`, two blank lines part the functions. Their names start with an underscore.
    """

    def __init__(self, text: str = "") -> None:
        parts = (part.strip() for part in text.split("\n\n\n"))
        self._texts = {found[1]: part for part in parts if (found := re.search(r"def (\w+)", part))}

    def add(self, hint: str, text: Callable[[str], str]) -> str:
        """The name of a function, given its text under any name. Equal ones are shared."""
        names = (f"_{hint}{n if n > 1 else ''}" for n in count(1))
        return next(n for n in names if self._texts.setdefault(n, text(n)) == text(n))

    def needed(self, code: str) -> list[str]:
        found: set[str] = set()
        pending = [code]
        while pending:
            names = (self._texts.keys() - found).intersection(_WORD.findall(pending.pop()))
            found |= names
            pending += [self._texts[name] for name in names]
        return [text for name, text in self._texts.items() if name in found]


class Printer:
    """A subclass has `literal`, `lanewise`, and a method for each other op, such as `gpu_load`.

    Such a method gives the `Code` of the op's results, or None if it has emitted what it needs.
    """

    NAME: ClassVar[str]  # The provider's, for errors.
    DECORATOR: ClassVar[str] = ""  # Of a function that `combiner` makes.
    RESERVED: ClassVar[frozenset[str]] = frozenset()
    REUSES_NAMES: ClassVar[bool] = True  # Whether a loop's variables are free again after it.

    def __init__(self, body: Block, library: Library) -> None:
        self.library = library
        self.lines: list[str] = []
        self.codes: dict[Value, Code] = {}
        self.uses: Counter[Value] = Counter()
        # Each name, with the last number that was put after it.
        self._taken = dict.fromkeys(
            [*keyword.kwlist, "range", "float", "min", "max", *self.RESERVED], 1
        )
        self._users: dict[Value, Op] = {}
        self._homes: dict[Op, Block] = {}
        self._carried: dict[Value, Block] = {}  # Where the variable of each may be taken over.
        self._roles: dict[Value, str] = {}
        self._counters: dict[tuple[Block, str], str] = {}
        self._depth = 1
        self._span: Span | None = None
        self._survey(body)

    # What a subclass gives.

    def literal(self, number: Any, type: Scalar, plain: bool = False) -> Code:
        """A constant of this type. With `plain`, a bare Python number will do if it is exact."""
        raise NotImplementedError

    def lanewise(self, op: Op) -> Code:
        raise NotImplementedError

    def typed(self, value: Value) -> Code:
        """The value with its dtype, also where its `code` is a Python number."""
        return self.code(value)

    def used_by(self, op: Op) -> Iterable[Value]:
        """The values that the op's code names, once for each time. Ops that none needs go."""
        return op.uses()

    def loop_range(self, op: Op) -> Code:
        start, end, step = map(self.plain, op.operands[:3])
        bounds = [start, end, step] if step.text != "1" else [start, end][start.text == "0" :]
        return call("range", *bounds)

    def nested(self, body: Block) -> Printer:
        """A printer for another function of the same file."""
        return type(self)(body, self.library)

    # Values.

    def code(self, value: Value) -> Code:
        number = self.number(value)
        return self.codes[value] if number is None else self.literal(number, value.type)

    def plain(self, value: Value) -> Code:
        """For a place that gives a Python number the right type."""
        number = self.number(value)
        return self.codes[value] if number is None else self.literal(number, value.type, True)

    def number(self, value: Value) -> Any:
        return value.op["value"] if value.op and value.op.name == "scalar.constant" else None

    def fresh(self, hint: str | None) -> str:
        ascii_only = normalize("NFKD", hint or "").encode("ascii", "ignore").decode()
        base = re.sub(r"\W+", "_", ascii_only).lstrip("_0123456789") or "t"
        names = ((n, f"{base}_{n}" if n > 1 else base) for n in count(self._taken.get(base, 1)))
        last, name = next(each for each in names if each[1] not in self._taken)
        self._taken |= {name: 1, base: last}
        return name

    def declare(self, value: Value, hint: str | None = None) -> str:
        """Names a value that the caller defines, such as a parameter."""
        self.codes[value] = Code(self.fresh(hint or value.name))
        return self.codes[value].text

    def temporary(self, code: Code, hint: str | None) -> Code:
        """A variable that holds the expression, unless that is a name or a number already."""
        if code.plain or code.text.isidentifier():
            return code
        self.emit(f"{(name := self.fresh(hint))} = {code}")
        return Code(name)

    def named(self, value: Value) -> Code:
        """For an op that prints an operand more than once."""
        if self.number(value) is None and self._is_local(value):
            self.codes[value] = self.temporary(self.codes[value], self.hint(value))
        return self.code(value)

    def alias(self, op: Op, spell: Callable[[Code], Code]) -> None:
        """Defines the result of an op, such as `[:, None]`, that is worth no variable."""
        source = self.code if self._is_local(op.result) else self.named
        self.codes[op.result] = spell(source(op.operands[0]))

    def hint(self, value: Value) -> str:
        """A name: the author's, or one for what the value is used as, or for what it is made of."""
        op = value.op
        if value.name or value in self._roles or op is None:
            return value.name or self._roles.get(value, "t")
        function = op.kind.lanewise or op.name
        if function in ("andi", "ori", "xori") and element_of(value.type).bits == 1:
            return "mask"
        if source := op.get("view") or (op.operands[0] if function in _NAMESAKES else None):
            return self.hint(source)
        return _HINTS.get(function, "t")

    # Statements.

    def emit(self, line: object) -> None:
        mark = origins.mark(self._span) if (origins := current_origins()) else ""
        self.lines += [mark + part for part in wrapped(f"{'    ' * self._depth}{line}")]

    @contextmanager
    def indented(self, header: str, is_loop: bool = False) -> Iterator[None]:
        self.emit(f"{header}:")
        taken, start = dict(self._taken), len(self.lines)
        self._depth += 1
        yield
        if len(self.lines) == start:
            self.emit("pass")
        self._depth -= 1
        if is_loop and self.REUSES_NAMES:
            self._taken = taken

    def block(self, block: Block) -> list[Value]:
        """Prints the ops, and gives the operands of the terminator if there is one."""
        for op in block.ops:
            if op.name in ("scf.yield", "scf.condition"):
                return op.operands
            if op in self._homes and op.name != "scalar.constant":
                self._op(op)
        return []

    def function(self, name: str, parameters: Iterable[str], decorator: str) -> str:
        header = wrapped(f"def {name}({', '.join(parameters)}):")
        return "\n".join([*[decorator] * bool(decorator), *header, *(self.lines or ["    pass"])])

    def combiner(self, region: Region, hint: str = "combine") -> str:
        """The name of a function for a region that uses no outer value."""
        inner, args = self.nested(region.entry), region.entry.args
        half = len(args) // 2
        names = [
            inner.declare(arg, "ab"[at // half] + str(at % half) * (half > 1))
            for at, arg in enumerate(args)
        ]
        results = ", ".join(str(inner.typed(value)) for value in inner.block(region.entry))
        inner.emit(f"return {results}")
        return self.library.add(hint, lambda name: inner.function(name, names, self.DECORATOR))

    def refuse(self, what: str, op: Op) -> Unsupported:
        return Unsupported(f"{self.NAME} cannot express {what}", op.span)

    def scf_if(self, op: Op) -> None:
        names = [self.declare(result) for result in op.results]
        headers = f"if {self.typed(op.operands[0])}", "else"
        for header, region in zip(headers, op.regions, strict=False):
            if names or header != "else" or len(region.entry.ops) > 1:
                with self.indented(header):
                    self._assign(names, self.block(region.entry))

    def scf_for(self, op: Op) -> None:
        body = op.regions[0].entry
        counter, *carried = body.args
        steps = self.loop_range(op)
        names = self._carry(op, carried, op.operands[3:], op.results)
        self._rename(op.results, names, self._homes[op])
        # A counter outlives its loop, so only a later loop of the same block may have its name.
        key = self._homes[op], counter.name or "i"
        if key not in self._counters or not self.REUSES_NAMES:
            self._counters[key] = self.fresh(key[1])
        self._rename([counter], [self._counters[key]])
        with self.indented(f"for {self._counters[key]} in {steps}", is_loop=True):
            self._assign(names, self.block(body))

    def scf_while(self, op: Op) -> None:
        """The first region is printed before the loop and again at its end, unless it is a test."""
        before, after = (region.entry for region in op.regions)
        names = self._carry(op, before.args, op.operands, before.args)
        start = len(self.lines)
        condition, *forwarded = self.block(before)
        is_test = len(self.lines) == start and forwarded == before.args
        going, kept = self.typed(condition).text, names
        if not is_test:
            going = self.fresh("going")
            kept = [
                names[at] if value in before.args[at : at + 1] else self.fresh(arg.name)
                for at, (value, arg) in enumerate(zip(forwarded, after.args, strict=True))
            ]
            self._assign([going, *kept], [condition, *forwarded])
        self._rename(after.args, kept)
        self._rename(op.results, kept)
        with self.indented(f"while {going}", is_loop=True):
            self._assign(names, self.block(after))
            if not is_test:
                self._assign([going, *kept], self.block(before))

    def _survey(self, block: Block) -> None:
        for op in reversed(block.ops):
            is_control = op.name in ("scf.if", "scf.for", "scf.while")
            if (
                is_control
                or op.kind.effect not in ("pure", "read")
                or any(self.uses[result] for result in op.results)
            ):
                self._homes[op] = block
                self._roles |= _roles_in(op)
                for value in self.used_by(op):
                    self.uses[value] += 1
                    self._users[value] = op
                for region in op.regions if is_control else ():
                    self._survey(region.entry)

    def _is_local(self, value: Value) -> bool:
        """Whether its only use is in the block that defines it."""
        home = value.op and self._homes[value.op]
        return self.uses[value] == 1 and self._homes[self._users[value]] is home

    def _op(self, op: Op) -> None:
        self._span = op.span
        spell = self.lanewise if op.kind.lanewise or op.name == "scf.select" else None
        spell = spell or getattr(self, op.name.replace(".", "_"), None)
        if spell is None:
            raise self.refuse(op.name, op)
        code: Code | None = spell(op)
        if code is None:
            return
        if not any(self.uses[result] for result in op.results):
            self.emit(code)
        elif len(op.results) == 1 and self._goes_inline(op, code):
            self.codes[op.result] = code
        else:
            names = [self.declare(result, self.hint(result)) for result in op.results]
            self.emit(f"{', '.join(names)} = {code}")

    def _goes_inline(self, op: Op, code: Code) -> bool:
        if op.kind.effect in ("read", "write"):
            return False
        if code.plain or code.text.isidentifier():
            return True
        if not self._is_local(op.result):
            return False
        is_carried = self._users[op.result].name in ("scf.yield", "scf.for", "scf.while")
        return is_carried or (not op.result.name and len(code.text) <= _LONGEST)

    def _carry(
        self, op: Op, args: Sequence[Value], inits: Sequence[Value], results: Sequence[Value]
    ) -> list[str]:
        """A loop takes over the variable of what another carried, if nothing else uses it."""
        yielded = op.regions[-1].entry.ops[-1].operands if inits else ()
        names = [
            self.codes[init].text
            if self.uses[init] == 1 and self._carried.get(init) is self._homes[op]
            else self.fresh(arg.name or result.name or init.name or last.name or "carried")
            for arg, init, result, last in zip(args, inits, results, yielded, strict=True)
        ]
        self._assign(names, inits)
        self._rename(args, names, op.regions[0].entry if op.name == "scf.for" else None)
        return names

    def _rename(
        self, values: Sequence[Value], names: Sequence[str], home: Block | None = None
    ) -> None:
        for value, name in zip(values, names, strict=True):
            self.codes[value] = Code(name)
            if home is not None:
                self._carried[value] = home

    def _assign(self, names: Sequence[str], values: Sequence[Value]) -> None:
        """As if all at once. A variable is set when no expression that is left needs it."""
        texts = (self.typed(value).text for value in values)
        left = {name: text for name, text in zip(names, texts, strict=True) if name != text}
        while left:
            needs = {name: set(_WORD.findall(text)) - {name} for name, text in left.items()}
            wanted = set().union(*needs.values())
            ready = [name for name in left if name not in wanted][:1] or list(left)
            self.emit(f"{', '.join(ready)} = {', '.join(map(left.pop, ready))}")
