"""A file with what it needs from libraries, for the tools that run or compile it.

What no library defines stays declared, and is an error only if a kernel needs it after folding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from treadle.ir.core import Module
from treadle.loom.references import is_check
from treadle.loom.text import read


def read_linked(
    path: str, libraries: Sequence[str], keys: Iterable[str], choose: Callable[[Module], list[str]]
) -> tuple[Module, list[str]]:
    """A module, and the roots in it that `choose` names when it is shown the file alone.

    `keys` are the config keys that the user gives values for.
    """
    if not libraries:
        module = read(path)
        return module, choose(module)
    from treadle.loom.link.linker import Linker
    from treadle.loom.link.units import Unit, open_libraries

    unit = Unit(path)
    roots = choose(unit.module)
    linker = Linker([unit], open_libraries(libraries, [path]), {k.removeprefix("@") for k in keys})
    linker.keep(map(linker.named, roots))
    return linker.module(), roots


def checks_of(module: Module) -> list[str]:
    return [op["symbol"] for op in module.ops if is_check(op)]


def kernels_of(module: Module) -> list[str]:
    """The kernels that a file defines, or if there are none, those that it declares."""
    defined, declared = (
        [op["symbol"] for op in module.ops if op.name == kind]
        for kind in ("kernel.def", "kernel.decl")
    )
    return defined or declared


def code_of(module: Module) -> list[str]:
    """Every symbol but the checks."""
    return [op["symbol"] for op in module.ops if not is_check(op)]
