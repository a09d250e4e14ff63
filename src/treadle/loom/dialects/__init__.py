"""Loom's op table. Each module here holds the rows of one or more dialects as `ROWS`.

`treadle.ir.formats` has the notation of the formats. Type rules are in `treadle.loom.rules`, and
join their rows when a file is first verified.
"""

from treadle.ir.table import Table

_MODULES = {
    "scalar": ["scalar"],
    "index": ["index"],
    "vector": ["vector"],
    "memory": ["buffer", "view"],
    "control": ["scf", "cfg"],
    "symbols": ["func", "template", "config", "global", "command"],
    "kernel": ["kernel"],
    "check": ["check"],
    "targets": ["encoding", "target", "amdgpu"],
    "tooling": ["pass", "sanitizer"],
    "wave": ["wave"],
}
OPS = Table({name: f"{__name__}.{module}" for module, names in _MODULES.items() for name in names})

# Ops that upstream has and Treadle refuses by name.
REFUSED = {
    "low": "func.def kernel.def func.decl return func.call op const copy move slice concat invoke "
    "storage.reserve storage.view spill reload storage.address br cond_br resource live_in "
    "scf.yield scf.condition scf.if scf.for scf.while schedule.fence assume schedule.begin "
    "schedule.phase schedule.end",
    "pipeline": "def scatter read stage buffer fold reduce write return",
    "pool": "load store pin unpin buffer",
    "group": "create",
    "vm": "target",
    "spirv": "target",
}
