"""The rules of the `func`, `template`, `config`, `global` and `command` dialects."""

from __future__ import annotations

from treadle.ir.core import Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.rules.base import (
    CFG,
    ENCODING,
    HANDLE,
    POSITION,
    SCALAR,
    TENSOR,
    VIEW,
    bad,
    check_literal,
    check_predicates,
    declare,
    either,
    power_of_two,
    require,
    rule,
    wrong_type,
)
from treadle.loom.rules.calls import (
    FUNCTIONS,
    check_arguments,
    check_call,
    check_results,
    forbid_effects,
    on_the_host,
    results_of,
    signature,
)
from treadle.loom.types import BUFFER, Encoding, Shaped

_FAMILIES = "a template family", "template.decl"
_COMMANDS = ("command.", "kernel.launch", "kernel.dispatch", "template.")


def _keeps_purity(op: Op, _: Verifier) -> None:
    if op.get("purity"):
        forbid_effects(op.regions[0], "STRUCTURE/017", f"a pure {op.name}")


def _requirements(op: Op, _: Verifier) -> None:
    for family, parameters in op.get("requires", ()):
        size = dict(parameters).get("size")
        if (
            family != "target.subgroup.size"
            or len(parameters) != 1
            or type(size) is not int
            or size < 1
        ):
            raise bad(op, "requires", "entries such as #target.subgroup.size<32>")


def _provides(op: Op, verifier: Verifier) -> None:
    family = verifier.resolve(op, op["family"], *_FAMILIES)
    check_call(op, family, op.regions[0].entry.args, results_of(op))


declare("func.def", signature, _keeps_purity, ends=["func.return" + CFG])
declare("func.decl", signature)
declare("func.location", result=HANDLE)
declare("template.decl", signature, _requirements)
declare("template.ukernel", signature, _requirements, _provides)
declare(
    "template.def",
    signature,
    _requirements,
    _provides,
    _keeps_purity,
    ends=["template.return" + CFG],
)


@rule("func.call template.call template.apply")
def _call(op: Op, verifier: Verifier) -> None:
    kinds = {
        "func.call": FUNCTIONS,
        "template.call": ("a template provider", "template.def", "template.ukernel"),
        "template.apply": _FAMILIES,
    }
    callee = verifier.resolve(op, op.get("callee") or op["family"], *kinds[op.name])
    check_call(op, callee, op.operands, op.results)
    if op.get("purity") and not callee.get("purity") and op.name == "func.call":
        raise fault(op, "STRUCTURE/034", f"the call is pure, but @{op['callee']} is not", "pure")


@rule("func.return template.return")
def _return(op: Op, verifier: Verifier) -> None:
    function = verifier.parents[-1]
    check_results(op, function, function.regions[0].entry.args, op.operands)


@rule("config.decl config.def", check_predicates, result=either(SCALAR, ENCODING))
def _config(op: Op, _: Verifier) -> None:
    if "value" not in op.attrs:
        return
    if SCALAR.test(op.result.type):
        check_literal(op, "value", op.result.type)
    elif isinstance(op["value"], Encoding):
        from treadle.loom.rules.encodings import check_encoding

        check_encoding(op, op["value"], op.result)
    else:
        raise bad(op, "value", "an encoding", "TYPE/005")
    for name, arguments in op.get("predicates", ()):
        from treadle.loom.specialize.facts import holds

        if not holds(name, [op["value"] if item is op.result else item for item in arguments]):
            raise bad(op, "value", f"one that meets its own predicate {name}")


@rule("config.get")
def _config_get(op: Op, verifier: Verifier) -> None:
    config = verifier.resolve(op, op["config"], "a config value", "config.decl", "config.def")
    _has_type_of(op, op.result, config)


def _has_type_of(op: Op, value: Value, symbol: Op) -> None:
    """A dimension that a global's type names may be any size."""
    wanted = symbol.result.type if symbol.results else BUFFER
    if isinstance(wanted, Shaped) and isinstance(value.type, Shaped):
        wanted = wanted.substitute(dict(zip(wanted.shape, value.type.shape, strict=False)))
    if value.type != wanted:
        raise wrong_type(op, value, f"{wanted}, the type of @{symbol['symbol']}", "TYPE/001")


@rule("global.constant global.variable", check_predicates)
def _global(op: Op, _: Verifier) -> None:
    if "initializer" in op.attrs:
        require(op, op.result, SCALAR)
        check_literal(op, "initializer", op.result.type)


@rule("global.rodata.def global.rodata.decl", power_of_two("alignment"))
def _rodata(op: Op, verifier: Verifier) -> None:
    for name in op.get("bank_conflicts", ()):
        other = verifier.resolve(op, name, "read-only data", "global.rodata.def")
        if other is op or op["symbol"] not in other.get("bank_conflicts", ()):
            message = f"wanted @{name} to be other data that names this one in its conflicts too"
            raise fault(op, "SYMBOL/006", message, f"@{name}")


@rule("global.load global.store")
def _global_access(op: Op, verifier: Verifier) -> None:
    rodata = ("global.rodata.def", "global.rodata.decl") if op.results else ()
    wanted = "a global" if op.results else "a global that can be set"
    symbol = verifier.resolve(
        op, op["global"], wanted, "global.constant", "global.variable", *rodata
    )
    _has_type_of(op, (op.results or op.operands)[0], symbol)


def _binds_buffers(op: Op, _: Verifier) -> None:
    for arg in op.regions[0].entry.args[op["specialization_count"] :]:
        require(op, arg, HANDLE)


declare("command.program.decl", signature, _binds_buffers)
declare("command.return command.yield")
declare("command.serial command.concurrent", on_the_host, ends=["command.yield"])


@rule("command.program.def", signature, _binds_buffers, ends=["command.return" + CFG])
def _program(op: Op, _: Verifier) -> None:
    forbid_effects(op.regions[0], "STRUCTURE/053", "a command program", _COMMANDS)


@rule("command.program.launch", on_the_host, bindings=either(HANDLE, TENSOR))
def _program_launch(op: Op, verifier: Verifier) -> None:
    kinds = "command.program.def", "command.program.decl"
    program = verifier.resolve(op, op["callee"], "a command program", *kinds)
    args, count = program.regions[0].entry.args, program["specialization_count"]
    check_arguments(
        op, program, op.get("specializations", ()), args[:count], "specialization", True
    )
    check_arguments(op, program, op["bindings"], args[count:], "buffer", True)


@rule("command.parameter", source=HANDLE, substitutions=POSITION, result=VIEW)
def _parameter(op: Op, _: Verifier) -> None:
    pattern, count = op["pattern"], len(op["substitutions"])
    stray = {"{", "}"}.intersection(pattern.replace("{}", ""))
    if not pattern or stray or pattern.count("{}") != count:
        raise bad(op, "pattern", f"a name with {count} of {{}} and no other brace", "STRUCTURE/027")
