"""Words to nvdisasm's text, through one generated function for each form that is met."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import CodeType

from treadle.sass.isa.fields import names
from treadle.sass.isa.forms import Form, guards
from treadle.sass.isa.instruction import REUSE_SHIFT
from treadle.sass.isa.syntax import HIDDEN, alias, has_aliases, joined, register_name

GUARD_WIDTH = 19  # nvdisasm's, with the space after it.
TARGET = "\0"
END = " ;\n"
# From a word, as bytes and as a number, to its line after the offset. A target is its distance
# between two `TARGET`s. The result is false if the form does not hold the word after all.
Printer = Callable[[bytes, int], str]


def printer(form: Form) -> Printer:
    """The printer for words that have the form's fixed bits."""
    texts = [field.text_source(by_bytes=True) for field in form.fields]
    if HIDDEN in form.marks:
        texts.pop()
    if form.is_relative:
        texts[-1] = f"{TARGET!r}+str({form.fields[-1].source()})+{TARGET!r}"
    if form.mnemonic == "IMAD":
        rest = iter(texts)
        operands = [[next(rest) for _ in kinds] for kinds in form.layout]
        sources = [
            own[0] if len(own) == 1 else repr("".join(kinds))
            for own, kinds in zip(operands, form.layout, strict=True)
        ]
        texts.insert(0, f"alias({','.join(sources[1:])})" if len(sources) == 4 else "''")
    tests = "".join(f"w&{mask}!={value} and " for mask, value in form.exclusions)
    template = f"(t:=templates[w&{form.choice_mask | 7 << REUSE_SHIFT}])"
    source = f"lambda k,w:{tests}{template} and t%(guards[k[1]],{','.join(texts)})"
    scope = {
        **names(),
        "templates": _Templates(form),
        "guards": _guards(form.guard),
        "alias": alias,
    }
    return eval(_compiled(source), scope)  # type: ignore[no-any-return]


@cache
def _compiled(source: str) -> CodeType:
    """Many forms, of one chip or of several, have the same source."""
    return compile(source, "<printer>", "eval")


class _Templates(dict[int, str]):
    """By the bits of a form's choices and the reuse flags: a line with `%s` for what varies."""

    def __init__(self, form: Form) -> None:
        self._form = form

    def __missing__(self, bits: int) -> str:
        form = self._form
        if not form.offers(bits):
            return self.setdefault(bits, "")
        modifiers, operands = form.templates(bits, bits >> REUSE_SHIFT)
        if HIDDEN in form.marks:
            operands.pop()
        if form.mnemonic == "IMAD":
            modifiers = ("%s" if has_aliases(form.mnemonic, modifiers) else "%.0s") + modifiers
        registers = [kinds in (("R",), ("UR",)) for kinds in form.layout]
        return self.setdefault(
            bits, f"%s{joined(form.mnemonic, modifiers, operands, registers)}{END}"
        )


@cache
def _guards(file: str) -> list[str]:
    """The guard's column for each value of a word's second byte."""
    texts = [
        f"@{own.sign}{register_name(file, own.number)} " if own else "" for own in guards(file)
    ]
    return [texts[byte >> 4].rjust(GUARD_WIDTH) for byte in range(256)]
