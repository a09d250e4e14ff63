"""cuTile for one chip."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.cuda.chips import CHIPS
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.compiler import candidates
from treadle.intent.providers.cutile.compiler import export, versions
from treadle.intent.providers.cutile.kernel import Module, print_module
from treadle.intent.providers.cutile.legalize import legalize
from treadle.intent.providers.launching.backend import Alignment, Binary
from treadle.intent.providers.printing.dialect import EIGHT_BIT
from treadle.ir.core import Op
from treadle.loom.types import BF16, element_of
from treadle.support.errors import Error, Unsupported

_CHIPS = {name: chip for name, chip in CHIPS.items() if chip.number >= 80}
_DOTS = ("f16", "bf16", "f32", "i8", "f8E4M3", "f8E5M2")


class CuTile:
    """A `Backend`. cuTile chooses its pipeline stages and shared memory itself."""

    name = "cutile"

    def __init__(self, chip: str) -> None:
        self.chip = chip.removesuffix("a")
        if self.chip not in _CHIPS:
            known = ", ".join(_CHIPS)
            raise Error(
                f"error: unknown target 'cutile:{chip}'; after cutile: comes one of {known}"
            )
        shared = _CHIPS[self.chip].shared
        self.capabilities = gpu.Capabilities(shared_bytes=shared, dots=_DOTS, histograms=False)

    def identity(self) -> str:
        return versions()

    def candidates(self, kernel: Op) -> list[dict[str, int]]:
        found = candidates(kernel, self.capabilities)
        tiles = ({k: n for k, n in each.items() if k != "stages"} for each in found)
        return list({repr(each): each for each in tiles}.values())

    def module(self, program: Op, alignment: Alignment) -> Module:
        self._refuse_newer(program)
        return print_module(legalize(program, alignment), alignment)

    def source(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> str:
        return self.module(program, alignment).text

    def compile(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> Binary:
        """A launch asks for one thread and no shared memory, and the driver reads the cubin's."""
        from treadle.sass.containers.cubin import Cubin

        module = self.module(program, alignment)
        image = export(module, self.chip)
        spilled = Cubin(image).kernel(module.entry).frame_size
        return Binary(image, module.entry, module.slots(), threads=1, spilled=spilled)

    def _refuse_newer(self, program: Op) -> None:
        number = _CHIPS[self.chip].number
        for op in program.walk() if number < 90 else ():
            types = {element_of(value.type) for value in (*op.operands, *op.results)}
            if op.kind is gpu.ATOMIC and BF16 in types:
                raise Unsupported("cuTile cannot express an atomic on bf16 before sm_90", op.span)
            is_computed = op.kind.lanewise or op.kind is gpu.DOT
            if number < 89 and is_computed and not types.isdisjoint(EIGHT_BIT):
                raise Unsupported("cuTile cannot express 8-bit floats before sm_89", op.span)
