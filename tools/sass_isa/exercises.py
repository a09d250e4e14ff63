"""Compiles exercises.txt, our own small kernels, for the words that ptxas makes of them.

A line stands for each combination of its `<a|b>` alternatives. An operand is a letter for its
type: h, r, l, f, d or p, or * for the type that ends the instruction's name. `=r` is a result and
`_r` one that is dropped, `r4` a vector and `r#` one with an entry for each dimension, and `ri` is
tried as an immediate too. `!` stands for PTX's `|`. Each statement is compiled with operands that
vary between threads, with uniform ones, and with both. What a chip lacks is left out.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count, product
from pathlib import Path

from tools.sass_isa.oracle import tool

_TYPES = {"h": "b16", "r": "b32", "l": "b64", "f": "f32", "d": "f64", "p": "pred"}
_LETTERS = {"f32": "f", "f64": "d", "16x2": "r", "64": "l", "32": "r", "16": "h", "8": "h"}
_OPERAND = re.compile(r"(?<=[ \[{!])([=_]?)([hrlfdp*])(i|\d|#)?(?=[,;\]}+!]|$)")
_HEAD = ".version 9.0\n.target {}\n.address_size 64\n"
_STYLES = ("varying", "uniform", "mixed", "immediate", "uniform immediate")
_BATCH = 256
_LINES_IN_HEAD = _HEAD.count("\n")


def compile_exercises(chip: str) -> Iterator[bytes]:
    """Cubins that together hold every exercise that the chip can do."""
    text = Path(__file__).with_suffix(".txt").read_text()
    statements = [s for line in text.splitlines() if line[0] != "#" for s in _expanded(line)]
    bodies = dict.fromkeys(_body(s, style) for s in statements for style in _STYLES)
    kernels = [
        f".visible .entry k{at}(.param .align 8 .b8 in[512]) .maxnreg 168 {{ {body} }}\n"
        for at, body in enumerate(bodies)
    ]
    for start in range(0, len(kernels), _BATCH):
        yield from _compile(chip, kernels[start : start + _BATCH])


def _compile(chip: str, kernels: list[str]) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "k.ptx"), Path(folder, "k.cubin")
        source.write_text(_HEAD.format(chip) + "".join(kernels))
        command = [tool("ptxas"), "-w", "-arch", chip, source, "-o", cubin]
        run = subprocess.run(command, capture_output=True, text=True)
        if not run.returncode:
            yield cubin.read_bytes()
        elif lines := re.findall(r"line (\d+); (?:error|fatal)", run.stderr):
            refused = {int(line) - 1 - _LINES_IN_HEAD for line in lines}
            yield from _compile(chip, [k for at, k in enumerate(kernels) if at not in refused])
        elif len(kernels) > 1:  # It failed without naming a line.
            yield from _compile(chip, kernels[: len(kernels) // 2])
            yield from _compile(chip, kernels[len(kernels) // 2 :])


def _expanded(line: str) -> Iterator[str]:
    parts = [part.split("|") for part in re.split("[<>]", line)]
    return map("".join, product(*parts))


def _body(statement: str, style: str) -> str:
    """A kernel that loads the statement's operands, runs it and stores its results."""
    before = [
        ".reg .b64 base, own; .reg .b32 lane; ld.param.b64 base, [in]; mov.b32 lane, %tid.x;",
        "mad.wide.u32 own, lane, 512, base;",
    ]
    after: list[str] = []
    serial, sources = count(1), count()
    name = statement.split()[0]

    def register(letter: str, role: str) -> str:
        at = next(serial)
        own, type = f"v{at}", _TYPES[letter]
        before.append(f".reg .{type} {own}; .reg .b32 t{at};")
        varies = style in ("varying", "immediate") or (style == "mixed" and not next(sources))
        place = (
            f"global.{{}} {{}}, [own+{8 * at}];" if varies else f"param.{{}} {{}}, [in+{8 * at}];"
        )
        if letter == "p" and role:
            after.append(f"@{own} st.global.b32 [own+{8 * at}], lane;")
        elif letter == "p":
            before.append("ld." + place.format("b32", f"t{at}") + f" setp.gt.s32 {own}, t{at}, 3;")
        elif role == "=":
            after.append(f"st.global.{type} [own+{8 * at}], {own};")
        elif not role:
            before.append("ld." + place.format(type, own))
        return own

    def operand(match: re.Match[str]) -> str:
        role, letter, extra = match.groups()
        if letter == "*":
            letter = next(own for end, own in _LETTERS.items() if name.endswith(end))
            letter = "h" if name.endswith("f16") else letter
        if extra == "i" and "immediate" in style and "16" not in name[-4:]:
            return "1.5" if letter in "fd" else "4" if "bar" not in name else "0"
        if extra == "#":
            extra = re.findall(r"\.(\d)d\.", name)[0]
        if extra and extra.isdigit():
            return "{" + ", ".join(register(letter, role) for _ in range(int(extra))) + "}"
        return register(letter, role)

    text = _OPERAND.sub(operand, statement).replace("!", "|")
    return " ".join([*before, text + ";", *after])
