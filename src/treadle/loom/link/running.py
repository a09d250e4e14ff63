"""A file with what it needs from libraries, for the tools that run or compile it.

What no library defines stays declared, and is an error only if a kernel needs it after folding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from treadle.ir.core import Module, Op
from treadle.loom.link.linker import Linker
from treadle.loom.link.units import Unit, open_libraries


def read_linked(
    path: str,
    libraries: Sequence[str],
    config: Iterable[str],
    wanted: Callable[[Op], bool],
    names: Sequence[str] = (),
) -> tuple[Module, list[Op]]:
    """A module that holds the symbols `names`, or else the file's `wanted` ones; and those ops.

    `config` has the keys that the user gives values for.
    """
    given = {key.removeprefix("@") for key in config}
    linker = Linker([Unit(path)], open_libraries(libraries, [path]), given)
    roots = [*map(linker.named, names)] or [entry for entry in linker.own() if wanted(entry.op)]
    linker.keep(roots)
    found = [linker.resolver.meaning(root).op for root in roots]
    return linker.module(), found
