"""From a program, or its entry in the disk cache, to a builtin function."""

from __future__ import annotations

import ctypes
import marshal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from treadle.codegen.cache import cached
from treadle.codegen.jit import Library
from treadle.codegen.target import Target, host_target, runs_here
from treadle.cpu.program import Program, Site
from treadle.cpu.runtime.layout import (
    C_CONTIGUOUS,
    ENTRIES,
    OUT_OF_MEMORY,
    USER_DTYPE_SHIFT,
    WRITEABLE,
    Descriptor,
    Kind,
    Rule,
)
from treadle.cpu.runtime.workers import runtime
from treadle.loom.arguments import Parameter, bind, integer_range, suits
from treadle.loom.failures import LAUNCH
from treadle.loom.numbers import dtype_of
from treadle.loom.types import I1, I8, SCALARS, Scalar
from treadle.support.errors import Error, KernelError
from treadle.support.source import Span

new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def load(
    key: str,
    build: Callable[[], Program],
    spans: Sequence[Span | None],
    target: Target | None = None,
) -> Callable[..., None]:
    """A builtin that takes the program's parameters and runs it, compiled for `target` or the host.

    `key` must determine the program, since `build` is called only if the cache lacks it. The
    program sees an integer sign-extended from its width, and an `i1` as 0 or 1.
    """
    target = target or host_target()
    require_runnable(target)
    return _link(cached(f"program {key}", target, lambda: _compile(build(), target)), spans)


def load_once(program: Program, spans: Sequence[Span | None]) -> Callable[..., None]:
    """As `load`, for a program that is of use only to this process, and so is not cached."""
    return _link(_compile(program, host_target()), spans)


def _link(entry: bytes, spans: Sequence[Span | None]) -> Callable[..., None]:
    name, described, extras, sites, code = marshal.loads(entry)
    parameters = [
        Parameter(name, SCALARS.get(type), written, tuple(SCALARS[each] for each in elements))
        for name, type, written, elements in described
    ]
    library = Library(code, ENTRIES)

    def convert(*values: Any, **keywords: Any) -> None:
        runtime()
        with bind(name, parameters, values, keywords) as arguments:
            kernel(*arguments)

    fail = partial(raise_failure, name, sites, spans)
    state = _descriptor(library, parameters, extras), convert, fail, library
    kernel: Callable[..., None] = new_builtin(runtime()["method"], state, None)
    return kernel


def forget_cost(kernel: Any) -> None:
    """Makes the next launch of what `load` gave count as a long one, which releases the GIL."""
    kernel.__self__[0][Descriptor.COST] = 0


def require_runnable(target: Target) -> None:
    if not runs_here(target):
        raise Error(f"error: this machine cannot run code for the target {target.name}")


def raise_failure(
    name: str, sites: Sequence[tuple[str, str, int]], spans: Sequence[Span | None], status: bytes
) -> None:
    number, *details = memoryview(status).cast("q")
    if number == OUT_OF_MEMORY:
        message = f"{name} ran out of memory for its scratch buffers"
        raise KernelError(LAUNCH, message, spans[0] if spans else None)
    site = Site(*sites[number - 1])
    raise KernelError(site.code, site.message.format(*details), spans[site.origin])


def _compile(program: Program, target: Target) -> bytes:
    from treadle.cpu.runtime.entries import compile_program

    parameters = [
        (name, type and type.name, written, [each.name for each in elements])
        for name, type, written, elements in program.parameters
    ]
    sites = [tuple(site) for site in program.sites]
    code = compile_program(program, target)
    return marshal.dumps((program.name, parameters, program.extras, sites, code))


def _descriptor(library: Library, parameters: Sequence[Parameter], extras: int) -> Any:
    arrays = sum(parameter.type is None for parameter in parameters)
    fields = {
        Descriptor.PLAN: library[ENTRIES[0]],
        Descriptor.RUN: library[ENTRIES[1]],
        Descriptor.PARAMETERS: len(parameters),
        Descriptor.WORDS: len(parameters) + arrays + extras,
        Descriptor.COST: 0,
    }
    words = [fields[field] for field in Descriptor]
    for rule in map(_rule, parameters):
        words += [rule.get(field, 0) for field in Rule]
    return np.array(words, np.int64)


def _rule(parameter: Parameter) -> dict[Rule, int]:
    type = parameter.type
    if type is None:
        flags = C_CONTIGUOUS | WRITEABLE * parameter.written
        return {
            Rule.KIND: Kind.ARRAY,
            Rule.TYPE: id(np.ndarray),
            Rule.FLAGS: flags,
            Rule.DTYPES: _dtype_bits(parameter.elements),
        }
    if type.family == "float":
        return {Rule.KIND: Kind.FLOAT}
    least, greatest = (0, 1) if type is I1 else integer_range(type)
    return {
        Rule.KIND: Kind.INTEGER,
        Rule.LEAST: least,
        Rule.GREATEST: min(greatest, 2**63 - 1),
        Rule.UNUSED_BITS: 0 if type is I1 else 64 - type.bits,
    }


def _dtype_bits(elements: tuple[Scalar, ...]) -> int:
    """The dtypes that compiled code takes by itself. `bind` judges the others."""
    if not elements or I8 in elements:
        return -1
    dtypes = [*map(np.dtype, "?bBhHiIlLqQefdFDV"), *map(dtype_of, elements)]
    numbers = {dtype.num for dtype in dtypes if suits(dtype, elements)}
    bits = [number if number < 32 else number - USER_DTYPE_SHIFT for number in numbers]
    return sum(1 << bit for bit in bits if 0 <= bit < 63)
