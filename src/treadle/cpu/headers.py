"""The C header of a CPU object.

Parameters are named only in comments, so that no keyword or macro can meet a kernel's names.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from treadle.codegen.target import Target
from treadle.cpu.program import Site
from treadle.support.errors import Error

Argument = tuple[str, str]  # A C type, and what it stands for.
STATUS: Argument = ("int64_t[8]", "status")


def header(target: Target, parts: Iterable[str]) -> str:
    return "\n\n".join(
        [
            f"// Kernels that Treadle compiled for {target.name}. Link with libc and libm.",
            "#pragma once\n#include <stdint.h>",
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *parts,
            "#ifdef __cplusplus\n}\n#endif\n",
        ]
    )


def comment(lines: Iterable[str]) -> str:
    """No line ends in a backslash, which would join the next one to it."""
    return "\n".join("// " + ascii(line)[1:-1].replace("\\'", "'").rstrip("\\") for line in lines)


def failures(sites: Sequence[Site]) -> list[str]:
    """The lines that explain a kernel's status words."""
    words = [f"status[{at}]" for at in range(1, 8)]
    return [
        "status[0] is 0 after success. Otherwise:",
        "  -1  memory ran out",
        *(f"{at:4}  {site.message.format(*words)}" for at, site in enumerate(sites, 1)),
    ]


def declaration(result: str, name: str, arguments: Sequence[Argument]) -> str:
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise Error(f"error: C cannot name the function '{name}'; give its kernel an export name")
    types = [type + "," for type, _ in arguments[:-1]] + [arguments[-1][0]]
    width = max(map(len, types))
    lines = [
        f"    {type:{width}}  {comment([meaning])}"
        for type, (_, meaning) in zip(types, arguments, strict=True)
    ]
    return "\n".join([f"{result} {name}(", *lines, ");"])
