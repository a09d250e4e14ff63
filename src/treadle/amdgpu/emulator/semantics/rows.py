"""The form of the tables. A row's name is its mnemonic without `s_`, `v_`, `v_s_` or `v_pk_`.

A signature is `RESULT=SOURCE,SOURCE`, and its last source repeats. Sources are the operands that
are read, in the order of the text; then an accumulator; then SCC, EXEC or VCC if the instruction
reads it unasked. Types are spelled as in mnemonics, and `T` is the one that ends the name. Also:

    mask   one condition for each lane, or SCC      pair   64 bits as two words
    u8x4   a list of a word's fields                iu8x4  the same, signed if the operand is `neg`
    lane   no operand: the lane's number

A function with several results gives them in the order of the text, then EXEC, then SCC. If a
scalar one sets SCC and does not say how, SCC is whether its last result is not zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Row(NamedTuple):
    """A function that is `shared` is long, so a kernel has one copy of it."""

    result: str
    sources: tuple[str, ...]
    function: Function
    shared: bool = False


class Table(dict[str, Row]):
    def each(self, types: str, signature: str = "T=T", /, **functions: Function) -> None:
        """Adds `NAME_TYPE` for every function and type."""
        for type in types.split():
            named = {f"{name}_{type}": function for name, function in functions.items()}
            self.named(signature.replace("T", type), **named)

    def named(self, signature: str, /, **functions: Function) -> None:
        result, sources = signature.split("=")
        for name, function in functions.items():
            self[name] = Row(result, tuple(sources.split(",")), function)

    def share(self, *prefixes: str) -> None:
        for name, row in self.items():
            if name.startswith(prefixes):
                self[name] = row._replace(shared=True)
