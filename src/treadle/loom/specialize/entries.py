"""The three ways into a module: launching a kernel, dispatching one, and calling a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from treadle.ir.core import Block, Module, Op, Region, Type, Value
from treadle.ir.rewrite import fresh
from treadle.loom.dialects import OPS
from treadle.loom.integers import Facts
from treadle.loom.kernel import Kernel
from treadle.loom.specialize.inline import Inliner
from treadle.loom.specialize.symbols import Symbols
from treadle.loom.types import BUFFER, INDEX, OFFSET, Scalar, Shaped
from treadle.support.errors import SourceError, Unsupported

_NO_CONFIG: Mapping[str, object] = MappingProxyType({})


def specialize(
    module: Module, symbol: str, config: Mapping[str, object] = _NO_CONFIG, chip: str | None = None
) -> Kernel:
    """The kernel `symbol`, standing alone, for `chip` if it names no target. The module is kept."""
    symbols = Symbols(module, config, chip)
    root = symbols.root(symbol, "kernel.def")
    return _kernel(symbols, root, root.regions[0], root.regions[1], root.get("predicates", ()))


def specialize_dispatch(
    module: Module,
    symbol: str,
    config: Mapping[str, object] = _NO_CONFIG,
    workgroup_size: Sequence[int] | None = None,
    chip: str | None = None,
) -> Kernel:
    """The kernel `symbol` as `kernel.dispatch` runs it: the workload is three workgroup counts.

    The workgroup size is the one given, or else the host region's, which must then be constant.
    """
    symbols = Symbols(module, config, chip)
    root = symbols.root(symbol, "kernel.def")
    if workgroup_size is None:
        inliner = Inliner(symbols, root)
        launch = inliner.entry(root.regions[0]).ops[-1]
        if launch.attrs:
            raise Unsupported("clusters of workgroups are not supported", launch.span)
        if not all(value in inliner.numbers for value in launch.operands[3:6]):
            message = (
                f"the workgroup size of @{root['symbol']} depends on its workload, so a dispatch "
                "must give a workgroup_size"
            )
            raise SourceError("LAUNCH/010", message, launch.span)
        workgroup_size = [inliner.numbers[value] for value in launch.operands[3:6]]
    counts = [Value(INDEX, f"workgroups_{axis}") for axis in "xyz"]
    host = _host(root, counts, [*workgroup_size, 1, 1][:3])
    return _kernel(symbols, root, host, root.regions[1], root.get("predicates", ()))


def specialize_function(
    module: Module, symbol: str, config: Mapping[str, object] = _NO_CONFIG
) -> tuple[Kernel, list[Any]]:
    """A kernel of one work-item that calls a `func.def`, and the types of its results.

    It has no workload. It takes the function's arguments, a vector or a view as a buffer, and then
    one buffer for each result.
    """
    symbols = Symbols(module, config)
    root = symbols.root(symbol, "func.def")
    body = Block()

    def emit(name: str, types: Sequence[Type] = (), **fields: Any) -> Op:
        body.ops.append(OPS[name].create(types, (), root.span, **fields))
        return body.ops[-1]

    def window(name: str | None, type: Any) -> tuple[Value, tuple[int, ...]]:
        """A view of a new buffer argument that holds a `type`, and the indices of its start."""
        body.args.append(Value(BUFFER, name))
        if isinstance(type, Scalar):
            type = Shaped("view", (1,), type)
        elif type.form == "vector":
            type = Shaped("view", type.shape, type.element)
        view = emit("buffer.view", [type], buffer=body.args[-1], byte_offset=zero).result
        return view, (0,) * len(type.shape)

    zero = emit("index.constant", [OFFSET], value=0).result
    mapping: dict[Any, Any] = {}
    for parameter in root.regions[0].entry.args:
        type = parameter.type.substitute(mapping)
        if isinstance(type, Scalar) or type == BUFFER:
            body.args += fresh([parameter], mapping)
        elif isinstance(type, Shaped) and type.form in ("view", "vector") and _follows(type, body):
            value, origin = window(parameter.name, type)
            if type.form == "vector":
                value = emit("vector.load", [type], view=value, indices=origin).result
            mapping[parameter] = value
        else:
            message = f"@{root['symbol']} takes a {type}, which only other Loom code can pass"
            raise Unsupported(message, root.span)
    types = [type.substitute(mapping) for type in root["result_types"]]
    call = emit("func.call", types, callee=root["symbol"], operands=list(mapping.values()))
    for at, result in enumerate(call.results):
        type = result.type
        scalar = isinstance(type, Scalar)
        if type.values() or not (scalar or (isinstance(type, Shaped) and type.form == "vector")):
            message = f"@{root['symbol']} returns a {type}, which only other Loom code can receive"
            raise Unsupported(message, root.span)
        view, origin = window(f"result{at}", type)
        emit("view.store" if scalar else "vector.store", value=result, view=view, indices=origin)
    emit("kernel.return")
    return _kernel(symbols, root, _host(root, (), (1, 1, 1)), Region(body), ()), types


def _follows(type: Shaped, body: Block) -> bool:
    """Whether all that a type names is among the arguments so far."""
    return all(value in body.args for value in type.values())


def _host(root: Op, counts: Sequence[Value], size: Sequence[int]) -> Region:
    """A host region that launches `counts` workgroups, or one if there are none."""
    ops = [OPS["index.constant"].create([INDEX], (), root.span, value=n) for n in (1, *size)]
    one, *sizes = (op.result for op in ops)
    launch = Op(OPS["kernel.launch.config"], [*(counts or [one] * 3), *sizes], span=root.span)
    return Region(Block(counts, [*ops, launch]))


def _kernel(
    symbols: Symbols, root: Op, host: Region, body: Region, predicates: Sequence[Any]
) -> Kernel:
    inliner = Inliner(symbols, root)
    launch = inliner.entry(host)
    prover = inliner.prover()
    geometry = [_positive(prover.facts(value)) for value in launch.ops[-1].operands[:6]]
    device = Inliner(symbols, root, geometry).entry(body, predicates)
    attrs = {"symbol": root["symbol"], "result_types": ()}
    if "export_symbol" in root.attrs:
        attrs["export_symbol"] = root["export_symbol"]
    op = Op(OPS["kernel.def"], (), (), attrs, [Region(launch), Region(device)], root.span)
    chip, subgroup_size = symbols.target(root)
    return Kernel(root["symbol"], op, subgroup_size, chip)


def _positive(facts: Facts) -> Facts:
    """What a count or a size can be if any work-item runs."""
    return Facts(max(facts.low, 1), max(facts.high, 1), facts.multiple if facts.high > 0 else 1)
