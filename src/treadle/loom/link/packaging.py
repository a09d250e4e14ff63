"""Links whose module is to be stored: their roots, their config and their target."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treadle.ir.core import Module, Op
from treadle.ir.rewrite import substitute
from treadle.loom.dialects import OPS
from treadle.loom.link.linker import Linker
from treadle.loom.link.resolution import is_config
from treadle.loom.link.units import Entry, Unit
from treadle.loom.references import PROVIDERS, is_check, is_declaration, is_exported
from treadle.loom.text import parse_text
from treadle.support.errors import Error, SourceError


def merge(inputs: Sequence[Unit], libraries: Sequence[Unit], strip_check: bool) -> Linker:
    """Keeps the inputs' symbols. The libraries stay out, and only check the declarations."""
    linker = Linker(inputs, ())
    roots = linker.own()
    if libraries:
        resolver = Linker(inputs, libraries).resolver
        for entry in roots:
            if not is_config(entry.op):
                resolver.meaning(entry)
    if strip_check:
        checks = Linker(inputs, ())
        checks.keep(entry for entry in roots if is_check(entry.op))
        roots = [
            entry
            for entry in roots
            if not is_check(entry.op)
            and (_serves_others(entry.op) or checks.resolver.meaning(entry) not in checks.live)
        ]
    linker.keep(roots)
    return linker


def _serves_others(op: Op) -> bool:
    return is_exported(op) or "retain" in op.attrs or op.name in PROVIDERS


def exports(entries: Iterable[Entry], checks: bool) -> list[Entry]:
    """The roots of a link that names none. Targets stay only where something uses them."""
    return [
        entry
        for entry in entries
        if (checks if is_check(entry.op) else is_exported(entry.op) or _has_export(entry.op))
        and "target" not in entry.op.name
    ]


def _has_export(op: Op) -> bool:
    return "export_symbol" in op.attrs


def keep_for_later(linker: Linker) -> None:
    """Code that a later link brings may use the inputs' providers and config values."""
    if linker.unresolved():
        linker.keep(e for e in linker.own() if e.op.name in (*PROVIDERS, "config.def"))


def require_config(linker: Linker, config: Mapping[str, object]) -> None:
    for entry, use in linker.live.items():
        if entry.op.name == "config.decl" and entry.name not in config:
            name = entry.name
            fix = f"has no value; give --config={name}=VALUE"
            if use is None:
                raise SourceError("CONFIG/003", f"config @{name} {fix}", entry.span)
            message = f"@{use.user.name} uses config @{name}, which {fix}"
            raise SourceError("CONFIG/003", message, use.site.span, [("declared here", entry.span)])


def settle_config(module: Module, config: Mapping[str, object]) -> None:
    """Leave one op for each key, with its value if it has one, and every file's predicates."""
    keys: dict[str, list[Op]] = {}
    for op in module.ops:
        if is_config(op):
            keys.setdefault(op["symbol"], []).append(op)
    dropped: set[Op] = set()
    for name, ops in keys.items():
        if len(ops) == 1 and name not in config:
            continue
        kept = min(ops, key=is_declaration)
        if name in config or not is_declaration(kept):
            kept.attrs["value"] = _value(module, config, kept)
            kept.kind = OPS["config.def"]
        predicates = [
            substitute(predicate, {op.result: kept.result})
            for op in ops
            for predicate in op.get("predicates", ())
        ]
        if predicates:
            kept.attrs["predicates"] = tuple(dict.fromkeys(predicates))
            kept.result.name = kept.result.name or "value"
        dropped.update(op for op in ops if op is not kept)
    module.ops = [op for op in module.ops if op not in dropped]


def _value(module: Module, config: Mapping[str, object], op: Op) -> Any:
    """What a kernel would get for this key, checked against each file's `where`."""
    from treadle.loom.specialize.symbols import Symbols

    name = op["symbol"]
    getter = OPS["config.get"].create([op.result.type], config=name)
    try:
        return Symbols(module, config).setting(getter, name)
    except SourceError as error:
        if name not in config:
            error.notes = [*error.notes, ("it gets that value here", op.span)]
        raise


def bind_target(module: Module, target: str) -> None:
    """Give each kernel that names no target the AMD chip of `amdgpu:CHIP`. A CPU needs none."""
    if target.partition(":")[0] == "cpu":
        return
    chip = target.removeprefix("amdgpu:")
    if chip not in str(OPS["amdgpu.target"].format).partition(">")[0].partition(":")[2].split("|"):
        raise Error(f"error: unknown target {target!r}; wanted cpu, or such as amdgpu:gfx1201")
    name, taken = chip.replace("-", "_"), module.symbols()
    while name in taken:
        name += "_"
    kernels = [op for op in module.ops if op.name == "kernel.def" and "target" not in op.attrs]
    for op in kernels:
        op.attrs["target"] = name
    if kernels:
        module.ops[:0] = parse_text(f"amdgpu.target<{chip}> @{name}", "--target").ops
