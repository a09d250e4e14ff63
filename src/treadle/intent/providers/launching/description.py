"""The launch description beside an artifact, in the format of docs/gpu.md.

Every released version must open. The host's code is a list of steps over numbered values: first the
dimensions, then the parameters, then the result of each step that has one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.launch import Plan
from treadle.intent.interface.binding import Signature, number
from treadle.intent.kir.ops import Parameter
from treadle.intent.providers.launching.backend import Alignment, Binary, Slot
from treadle.intent.providers.launching.calls import Executable
from treadle.ir.core import Block, Op, Region, Value
from treadle.loom.dialects import OPS
from treadle.loom.types import I64, SCALARS, Shaped, element_of
from treadle.support.errors import Error
from treadle.support.files import read_source

_FORMAT, _VERSION = "treadle.launch", 1
_NEEDS = ("threads", "shared", "scratch")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def encode(target: str, signature: Signature, executable: Executable) -> bytes:
    program, _, alignment, binary = executable
    defaults = {
        each.name: number(each, signature.defaults[each.name])
        for each in signature.parameters
        if each.name in signature.defaults
    }
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        "kernel": signature.name,
        "target": target,
        "sha256": sha256(binary.image).hexdigest(),
        "dimensions": signature.dimensions,
        "parameters": [parameter._asdict() for parameter in signature.parameters],
        "defaults": {name: repr(value) for name, value in defaults.items()},
        "atomic": sorted(signature.atomic),
        "variant": {name: program[name] for name in gpu.Variant._fields},
        "alignment": alignment._asdict(),
        **{name: getattr(binary, name) for name in ("entry", "slots", *_NEEDS)},
        "buffers": [
            [view.type.element.name, zeroed] for _, view, zeroed in gpu.buffers_of(program)
        ],
        "sites": program["sites"],
        "types": [element_of(value.type).name for value in gpu.host_of(program).args],
        "host": _steps(gpu.host_of(program)),
    }
    fields = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items())
    return ("{\n" + ",\n".join(fields) + "\n}\n").encode()


def read(path: str, image: bytes) -> tuple[str, Signature, Executable]:
    """The target, and all that a call needs. `image` is the artifact."""
    fault = f"{path}: error: not a launch description"
    try:
        document = json.loads(read_source(path).text)
        if document["format"] != _FORMAT:
            raise Error(f"{fault}: its format is not {_FORMAT}")
        if document["version"] != _VERSION:
            raise Error(
                f"{path}: error: the launch description has version {document['version']}, but "
                f"this Treadle reads only version {_VERSION}"
            )
        if document["sha256"] != sha256(image).hexdigest():
            raise Error(
                f"{path}: error: it describes other code than the file beside it; compile again "
                "or, if you patched the code, put its new SHA-256 here"
            )
        return _decoded(_frozen(document), image)
    except _MALFORMED as error:
        raise Error(f"{fault}: {type(error).__name__}: {error}") from None


def _steps(host: Block) -> list[list[Any]]:
    """Each is an op's name, its operands, the type of any result, and its attributes."""
    numbers = {value: at for at, value in enumerate(host.args)}
    steps = []
    for op in host.ops:
        name, fields = op.name, op.attrs
        if op.kind is gpu.PARAMETER:
            name, fields = "scalar.constant", {"value": op["value"]}
        attrs = {key: repr(x) if isinstance(x, float) else x for key, x in fields.items()}
        types = [result.type.name for result in op.results]
        steps.append([name, [numbers[value] for value in op.operands], types, attrs])
        numbers.update(dict.fromkeys(op.results, len(numbers)))
    return steps


def _block(types: Sequence[str], steps: Sequence[Any]) -> Block:
    block = Block([Value(SCALARS[name]) for name in types])
    values = list(block.args)
    for name, operands, results, attrs in steps:
        kind = gpu.REQUIRE if name == gpu.REQUIRE.name else OPS[name]
        attrs = {
            key: float(x) if key == "value" and type(x) is str else x for key, x in attrs.items()
        }
        block.ops.append(
            Op(kind, [values[at] for at in operands], [SCALARS[t] for t in results], attrs)
        )
        values += block.ops[-1].results
    return block


def _frozen(item: Any) -> Any:
    if isinstance(item, dict):
        return {name: _frozen(value) for name, value in item.items()}
    return tuple(map(_frozen, item)) if isinstance(item, list) else item


def _decoded(document: dict[str, Any], image: bytes) -> tuple[str, Signature, Executable]:
    host = _block(document["types"], document["host"])
    body = Block(host.args)
    for element, _ in document["buffers"]:
        body.args += [length := Value(I64), Value(Shaped("view", [length], SCALARS[element]))]
    attrs = {
        "symbol": document["kernel"],
        "dimensions": document["dimensions"],
        "parameters": tuple(Parameter(**fields) for fields in document["parameters"]),
        "sites": tuple(gpu.Site(*site) for site in document["sites"]),
        "zeroed": tuple(zeroed for _, zeroed in document["buffers"]),
        **gpu.Variant(**document["variant"])._asdict(),
    }
    program = Op(gpu.PROGRAM, attrs=attrs, regions=[Region(host), Region(body)])
    defaults = {
        name: int(text) if text.lstrip("-").isdigit() else float(text)
        for name, text in document["defaults"].items()
    }
    signature = Signature(document["kernel"], program, defaults)
    signature.atomic = set(document["atomic"])
    slots = tuple(Slot(*slot) for slot in document["slots"])
    needs = (document[name] for name in _NEEDS)
    binary = Binary(image, document["entry"], slots, *needs)
    executable = Executable(program, Plan(program), Alignment(**document["alignment"]), binary)
    return document["target"], signature, executable
