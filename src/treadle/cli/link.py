"""`treadle link` and `loom-link`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from typing import Any

from treadle.cli.options import add_config, protect_inputs, refuse_unsupported, symbol
from treadle.cli.stored import add_forms, encode, source_form
from treadle.cli.tool import UsageError, run_tool, write_output
from treadle.ir.core import Module
from treadle.loom.config import parse_config
from treadle.loom.link import packaging
from treadle.loom.link.linker import Linker
from treadle.loom.link.resolution import is_config
from treadle.loom.link.units import Entry, Unit, distinct, open_libraries
from treadle.loom.references import is_check, is_exported
from treadle.loom.text import verify
from treadle.loom.text.syntax import LoomPrinter
from treadle.support.errors import Error

_MODES = {"merge": "merge", "archive": "merge", "link": "link", "selective": "link", "auto": None}
_Rows = list[dict[str, Any]]


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Make one module of several Loom files, as text or as bytecode."
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="Loom text or bytecode; - or none is stdin")
    add(
        "--mode",
        choices=_MODES,
        default="auto",
        metavar="merge|link",
        help="keep all of the inputs, or what the roots reach (link, given a root or a library)",
    )
    add("--root", action="append", default=[], type=symbol, metavar="NAME", help="keep this symbol")
    add(
        "--root-library",
        action="append",
        default=[],
        metavar="PATH",
        help="a library whose exports are all roots",
    )
    add_config(parser)
    add("--target", default="", help="for kernels that name none, such as amdgpu:gfx11-generic")
    add_forms(parser)
    add("--output", "-o", default="-", metavar="FILE", help="- is stdout (the default)")
    for flag, meaning in (
        ("--include-input-exports", "add the inputs' exports to the roots that are named"),
        ("--strip-check", "leave out checks, and the private code that only they use"),
        ("--allow-unresolved", "keep the declarations that nothing defines"),
        ("--require-resolved-config", "fail if a config key that is kept has no value"),
        ("--list-symbols", "print the symbols of every file, and link nothing"),
        ("--print-plan", "print why each symbol is kept, in place of the module"),
        ("--print-config-schema", "print the config keys that are kept, in place of the module"),
    ):
        add(flag, action="store_true", help=meaning)
    if not upstream:
        add("--json", action="store_true", help="print those three as JSON")


def run(args: argparse.Namespace) -> int:
    refuse_unsupported(args)
    mode = _mode(args)
    paths, form = distinct(args.files or ["-"]), source_form(args)
    named = [*args.library, *args.root_library]
    protect_inputs([*paths, *named, *args.config_file], [args.output])
    config = parse_config(args.config, args.config_file)
    inputs = [Unit(path, form) for path in paths]
    rooted = open_libraries(args.root_library, [*paths, args.output], form)
    others = [*paths, args.output, *(unit.path for unit in rooted)]
    libraries = rooted + open_libraries(args.library, others, form)
    if args.list_symbols:
        rows = [_listed(e, unit in inputs) for unit in inputs + libraries for e in _entries(unit)]
        return _report(args, "symbols", rows)
    if mode == "merge":
        linker = packaging.merge(inputs, libraries, args.strip_check)
    else:
        linker = Linker(inputs, libraries, config)
        linker.keep(_roots(args, linker, rooted))
        if args.allow_unresolved:
            packaging.keep_for_later(linker)
    if args.print_plan:
        return _report(args, "plan", _plan(linker))
    if mode == "link" and not (args.allow_unresolved or args.print_config_schema):
        linker.require_definitions()
    if args.require_resolved_config:
        packaging.require_config(linker, config)
    module = linker.module()
    packaging.settle_config(module, config)
    if args.print_config_schema:
        return _report(args, "config", _schema(module))
    if args.target:
        packaging.bind_target(module, args.target)
    verify(module)
    write_output(args.output, encode(module, args))
    return 0


def main() -> int:
    return run_tool("loom-link", configure, run)


def _mode(args: argparse.Namespace) -> str:
    has_roots = args.root or args.root_library or args.include_input_exports
    mode = _MODES[args.mode] or ("link" if has_roots or args.library else "merge")
    if mode == "merge" and has_roots:
        raise UsageError("--mode=merge keeps every symbol, so it takes no roots")
    reports = args.list_symbols + args.print_plan + args.print_config_schema
    if reports > 1:
        raise UsageError("give one of --list-symbols, --print-plan and --print-config-schema")
    if not args.upstream and args.json and not reports:
        raise UsageError("--json needs --list-symbols, --print-plan or --print-config-schema")
    return mode


def _entries(unit: Unit) -> list[Entry]:
    return list(unit.symbols.values())


def _roots(args: argparse.Namespace, linker: Linker, rooted: list[Unit]) -> list[Entry]:
    roots = [linker.named(name) for name in args.root]
    for root in roots:
        if args.strip_check and is_check(root.op):
            raise UsageError(f"the root @{root.name} is a check, which --strip-check leaves out")
    if args.include_input_exports or not args.root:
        roots += packaging.exports(linker.own(), checks=not args.strip_check)
    for unit in rooted:
        offered = packaging.exports(_entries(unit), checks=False)
        roots += [linker.resolver.definition(entry.name) or entry for entry in offered]
    roots += [entry for entry in linker.own() if "retain" in entry.op.attrs]
    if not roots:
        raise Error("error: the link has no root: no input exports a symbol; give --root=NAME")
    return roots


def _listed(entry: Entry, is_input: bool) -> dict[str, Any]:
    return {
        "symbol": entry.name,
        "kind": entry.op.name,
        "visibility": "public" if is_exported(entry.op) else "private",
        "role": "input" if is_input else "library",
        "path": entry.unit.path,
    }


def _plan(linker: Linker) -> _Rows:
    names = linker.names()
    return [
        {
            "symbol": names[entry],
            "kind": entry.op.name,
            "path": entry.unit.path,
            "reason": "root" if use is None else f"{use.site.name} in @{names[use.user]}",
        }
        for entry, use in linker.live.items()
    ]


def _schema(module: Module) -> _Rows:
    rows = []
    for op in filter(is_config, module.ops):
        printer = LoomPrinter()
        rows.append(
            {
                "symbol": op["symbol"],
                "type": printer.type(op.result.type),
                "value": printer.attribute(op["value"]) if "value" in op.attrs else None,
                "where": [printer.attribute(predicate) for predicate in op.get("predicates", ())],
            }
        )
    return rows


def _report(args: argparse.Namespace, title: str, rows: _Rows) -> int:
    """These go to stdout, so that adding the flag to a command never replaces its output."""
    if args.upstream or args.json:
        print(json.dumps({title: rows}))
        return 0
    table = [_cells(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
    return 0


def _cells(row: Mapping[str, Any]) -> list[str]:
    name, *rest = row.values()
    return [f"@{name}", *(", ".join(x) if isinstance(x, list) else x or "-" for x in rest)]
