"""The machine code of one variant of a kernel. A hit in the disk cache imports no compiler."""

from __future__ import annotations

import marshal
from collections.abc import Mapping
from functools import partial

from treadle.codegen.cache import cached
from treadle.codegen.jit import Library
from treadle.codegen.target import Target
from treadle.cpu.runtime.loader import raise_failure
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface.stages import Stages, Translation


class Code:
    """`main` is the address of the entry, and `fail` raises the error for its status words."""

    def __init__(
        self,
        kernel: Translation,
        variant: Variant,
        target: Target,
        config: Mapping[str, int],
        kind: type[Stages] = Stages,
    ) -> None:
        def build() -> bytes:
            stages = kind(kernel, target, variant, config)
            return marshal.dumps(([tuple(site) for site in stages.entry.sites], stages.object))

        key = repr((kind.compiler(), kernel.text, kernel.origins, variant, sorted(config.items())))
        sites, code = marshal.loads(cached(key, target, build))
        self._library = Library(code, [kind.symbol])
        self.main = self._library[kind.symbol]
        self.fail = partial(raise_failure, kernel.name, sites, kernel.spans)
