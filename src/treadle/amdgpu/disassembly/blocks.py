"""A kernel descriptor and the metadata, in the text that the assembler reads."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from treadle.amdgpu.chips import Chip
from treadle.amdgpu.isa.instruction import SGPR_COUNT
from treadle.amdgpu.objects import KernelCode, abi, descriptor
from treadle.amdgpu.objects.metadata import BOOLEANS, MAX_NESTING
from treadle.support.elf import Damaged

_BARE_NAME = re.compile(r"[A-Za-z_.$][\w.$]*", re.ASCII)
_PLAIN_TEXT = re.compile(r"(?:[A-Za-z_]|\.[a-z_])(?:[\w .+-]*[\w+-])?", re.ASCII)


def quoted(name: str) -> str:
    if _BARE_NAME.fullmatch(name):
        return name
    is_safe = re.compile(rb"[ !#-\[\]-~]").fullmatch
    text = "".join(chr(b) if is_safe(bytes([b])) else f"\\{b:03o}" for b in name.encode())
    return f'"{text}"'


def label_of(kernel: KernelCode) -> str:
    return str(kernel.metadata[".symbol"]).removesuffix(".kd")


def descriptor_lines(kernel: KernelCode, chip: Chip) -> Iterator[str]:
    fields, name = kernel.descriptor.fields, label_of(kernel)
    yield f"\t.amdhsa_kernel {quoted(name)}"
    for field, value in fields.items():
        if value or field != "kernarg_size":
            yield f"\t\t.amdhsa_{field} {value}"
        if field == "next_free_vgpr":
            yield f"\t\t.amdhsa_next_free_sgpr {SGPR_COUNT} ; Every wave has them all."
    yield "\t.end_amdhsa_kernel"
    stated = descriptor.encode(fields, chip)
    for at in range(0, descriptor.SIZE, 4):
        real, known = (
            int.from_bytes(raw[at:][:4], "little") for raw in (kernel.descriptor.raw, stated)
        )
        if real != known and not 0 <= at - descriptor.ENTRY_OFFSET < 8:
            yield f"\t.set {quoted(f'{abi.SPARE}{at}.{name}')}, {real ^ known:#x}"


def metadata_lines(metadata: dict[str, Any], path: str) -> list[str]:
    return ["\t.amdgpu_metadata", "---", *_yaml(metadata, 0, path), "...", "\t.end_amdgpu_metadata"]


def _yaml(node: Any, depth: int, path: str) -> Iterator[str]:
    if depth > MAX_NESTING:
        raise Damaged(path, f"the metadata nests deeper than the limit of {MAX_NESTING}")
    is_map = isinstance(node, dict)
    for key, value in node.items() if is_map else enumerate(node):
        head = f"{_scalar(key).removeprefix('!str ')}:" if is_map else "-"
        if not (value and isinstance(value, dict | list)):
            yield f"{head} {_scalar(value)}"
            continue
        lines = _yaml(value, depth + 1, path)
        yield head if is_map else f"- {next(lines)}"
        yield from ("  " + line for line in lines)


def _scalar(value: Any) -> str:
    """LLVM takes even a quoted `"n"` or `"1"` for a boolean or a number, unless it has a tag."""
    if value is None:
        return '!nil ""'
    if isinstance(value, int | float | dict | list):
        return str(value).lower()
    text = str(value)
    if _PLAIN_TEXT.fullmatch(text) and text not in BOOLEANS and text not in ("inf", "nan"):
        return text
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'!str "{"".join(escaped)}"'
