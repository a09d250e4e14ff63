"""Writes docs/ops.md from the op table: `python tools/op_reference.py`.

`whole_example` turns a row's example into a complete file, which is how the tests check it.
"""

import re
import textwrap
from pathlib import Path

from treadle.loom.dialects import OPS, REFUSED
from treadle.loom.dialects.lanewise import FUNCTIONS
from treadle.loom.dialects.vocabulary import CACHE, FAST_FLAGS, ORDERINGS, SCOPES

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"

# The values that examples use without defining them.
VALUES = {
    "index": "i j k m n",
    "offset": "base size",
    "i1": "flag",
    "i32": "a b",
    "f32": "x y z",
    "buffer": "data other",
    "view<64xf32>": "row",
    "view<64xi32>": "counts",
    "view<16x16xf16>": "tile",
    "view<4xf32>": "far near",
    "view<64x4xf32>": "slots",
    "vector<4xf32>": "u v",
    "vector<8xf32>": "acc",
    "vector<2x4xf32>": "grid",
    "vector<16xf16>": "halves",
    "vector<4xi32>": "p q",
    "vector<8xi32>": "words",
    "vector<16xi8>": "bytes",
    "vector<4xindex>": "offsets",
    "vector<4xi1>": "mask",
    "encoding<layout>": "layout",
    "encoding<schema>": "schema",
    "i64": "seed",
    "tensor<64xf32>": "got want",
    "tensor<4x4xf32>": "square",
}
TYPES = {f"%{name}": type for type, names in VALUES.items() for name in names.split()}

# The symbols that examples use without defining them.
SYMBOLS = {
    "@clear": "kernel.decl @clear(%count: index) launch(%cells: buffer)",
    "@entry": "kernel.entry.decl @entry(%cells: buffer)",
    "@layer": "command.program.decl @layer(%count: index) launch(%cells: buffer)",
    "@shrink": "func.decl @shrink(%value: f32) -> (f32)",
    "@successor": "func.decl @successor(%value: index) -> (index)",
    "@relu": "template.ukernel<@activate> @relu(%value: f32) -> (f32)",
    "@activate": "template.decl @activate(%value: f32) -> (f32)",
    "@model.width": "config.decl @model.width : index",
    "@calls": "global.variable @calls : i32",
    "@cleanup": "pass.pipeline<module> @cleanup pipeline {\n  cse\n}",
}

_HOST = """\
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
"""
_SPACES = {"%far": "global", "%near": "workgroup", "%slots": "workgroup"}
_LAUNCHING = ("command.", "kernel.dispatch", "kernel.launch")
_TWINS = {
    f"{dialect}.{name}"
    for functions in FUNCTIONS.values()
    for name in functions
    for dialect in ("scalar", "vector")
}

INTRODUCTION = """\
# Op reference

<!-- Generated from the op table by tools/op_reference.py. -->

Every op that Treadle reads, by dialect. [language.md](language.md) has the rest of the language.
The ops of the {refused} dialects are refused by name.

In a syntax line, `%name` is an operand, `%name...` a list of them, `@name` a symbol and `^name` a
block. `T(name)` is the type of an operand or of the result. `⟦ ⟧` marks an optional part, and a key
in braces is optional if `?` follows it. `name:a|b` is one of those words, `name:int` is an integer,
and `name:indices` is a list such as `[0, %i]`. A part in capitals is shown by the example or by
this table. Result types after `=>` are implied, not written.

| Part | Stands for |
|---|---|
| `FAST` | Any of `reassoc nnan ninf nsz arcp contract afn`, joined by `\\|`; `fast` means all. They permit, and never require, a looser result. |
| `ORDERING` | `{orderings}` |
| `SCOPE` | `{scopes}` |
| `CACHE` | Optional hints that never change a result: `cache_scope` (`{cache[0]}`) and `cache_temporal` (`{cache[1]}`). |
| `ARGUMENTS` | `(%name: type, ...)` |
| `RETURNS` | `⟦ -> (type, ...)⟧` |
| `REGION` | `{{ ops }}` |

Examples use these values without defining them. `%far` is in global memory, and `%near` and
`%slots` are in workgroup memory.

| Type | Values |
|---|---|
{values}
"""  # noqa: E501


def whole_example(kind):
    """A file in canonical form that holds the row's example."""
    text = kind.example
    first = OPS.find(re.match(r"[\w.]*", text)[0])
    if first is None or "@symbol" not in first.format:
        text = _enclosed(kind.name, text)
    for symbol, declaration in SYMBOLS.items():
        if symbol in re.findall(r"@[\w.]+", text):
            text = f"{declaration}\n\n{text}"
    return text + "\n"


def _enclosed(name, text):
    used = [value for value in dict.fromkeys(re.findall(r"%\w+", text)) if value in TYPES]
    body = textwrap.indent(text, "  ") + "\n"

    def listed(values):
        return ", ".join(f"{value}: {TYPES[value]}" for value in values)

    if name.startswith("check."):
        made = {"i64": "check.literal value(1)"}
        values = "".join(
            f"  {v} = {made.get(TYPES[v], 'check.generate.fill value(1.0)')} : {TYPES[v]}\n"
            for v in used
        )
        return f"check.case @example {{\n{values}{body}  check.return\n}}"
    if name.startswith(_LAUNCHING):
        buffers = [value for value in used if TYPES[value] == "buffer"]
        lists = f"({listed(v for v in used if v not in buffers)}) launch({listed(buffers)})"
        return f"command.program.def @example{lists} {{\n{body}  command.return\n}}"
    if name.startswith("kernel."):
        views = "".join(
            f"  {v}_data = buffer.assume.memory_space<{_SPACES[v]}> %data : buffer\n"
            f"  {v} = buffer.view {v}_data[%base] : buffer -> {TYPES[v]}\n"
            for v in used
            if v in _SPACES
        )
        used = [v for v in used if v not in _SPACES] + ["%data", "%base"] * bool(views)
        head = f"kernel.def @example() {{\n{_HOST}}} launch({listed(used)})"
        return f"{head} {{\n{views}{body}  kernel.return\n}}"
    return f"func.def @example({listed(used)}) {{\n{body}  func.return\n}}"


def syntax(format):
    """A format as the page shows it."""
    for part, name in ((FAST_FLAGS, "FAST"), (CACHE, "CACHE"), (ORDERINGS, "ORDERING")):
        format = format.replace(part, name)
    format = format.replace(SCOPES, "SCOPE").replace("$no_returns", "")
    format = format.replace("$split_arguments", "$arguments launch$arguments")
    format = format.replace("(?", "⟦").replace("?)", "⟧")
    format = re.sub(r"\$flags\((.*?)\)", r"\1", format)
    format = re.sub(r"^(?=\$)|(?<=[\w\]>⟧])(?=\$)", " ", format)
    format = re.sub(r"\$(\w+)\b(?!:)(\(.*?\))?", lambda match: match[1].upper(), format)
    return re.sub(r"(?<=[A-Z])(?=RETURNS)", " ", format).replace("$", "")


def page():
    rows = [kind for kind in OPS.rows() if kind.format is not None and kind.name not in _TWINS]
    values = [f"| `{type}` | `%{' %'.join(names.split())}` |" for type, names in VALUES.items()]
    parts = [
        INTRODUCTION.format(
            refused=", ".join(f"`{dialect}`" for dialect in REFUSED),
            orderings=ORDERINGS.replace("|", " "),
            scopes=SCOPES.replace("|", " "),
            cache=[entry.partition(":")[2].replace("|", " ") for entry in CACHE.split(", ")],
            values="\n".join(values),
        ),
        *_twins(),
    ]
    shown = {}
    dialect = None
    for kind in rows:
        if dialect != (dialect := kind.name.partition(".")[0]):
            parts.append(f"## {dialect}\n")
        first = shown.setdefault(kind.example, kind.name)
        example = f"```\n{kind.example}\n```" if first == kind.name else f"See `{first}`."
        doc = textwrap.fill(kind.doc, 100, break_on_hyphens=False)
        parts.append(
            f"### {kind.name}\n\n`{kind.name}{syntax(kind.format)}`\n\n{doc}\n\n{example}\n"
        )
    return "\n".join(parts)


def _twins():
    yield (
        "## Elementwise functions\n\n"
        "Each is both `scalar.NAME` and `vector.NAME`. The vector form of a test also writes its\n"
        "result type, as in `: vector<4xf32> -> vector<4xi1>`.\n"
    )
    for (_, format), functions in FUNCTIONS.items():
        rows = "".join(f"| `{name}` | {doc} |\n" for name, doc in functions.items())
        yield f"`NAME{syntax(format)}`\n\n| Name | Gives |\n|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
