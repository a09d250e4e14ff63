"""The provider of `mojo`: the CPU program, printed as Mojo and run on Treadle's own threads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from treadle.codegen.target import Target, target_named
from treadle.codegen.traits import without_dots
from treadle.intent.interface.native import launcher
from treadle.intent.interface.stages import Generated, Stages, Translation
from treadle.intent.providers.mojo import compiler
from treadle.support.errors import Error
from treadle.support.garbage import collector_paused
from treadle.support.lazy import lazy

if TYPE_CHECKING:
    from treadle.intent.interface.binding import Signature
    from treadle.intent.interface.compiled import Runner, Tuning

_TARGETS = ("mojo", *(f"mojo:x86-64-v{level}" for level in (2, 3, 4)))


class MojoStages(Stages):
    STAGES: ClassVar[Mapping[str, str]] = {
        **{stage: name for stage, name in Generated.STAGES.items() if stage != "object"},
        "asm": "assembly",
        "object": "object",
    }
    symbol = "treadle_main"

    @staticmethod
    def compiler() -> str:
        return f"mojo {compiler.version()}"

    @lazy
    def source(self) -> str:
        from treadle.intent.providers.mojo.printer import module_text

        name, bits = ascii(self._kernel.name)[1:-1], self.machine.vector_bits
        title = f"The kernel {name}, for {bits}-bit vectors. Build with --fp-mode contract=off."
        with collector_paused():
            return module_text(self.entry, self.machine, title, self._names(), self.symbol)

    @lazy
    def assembly(self) -> str:
        return compiler.build(self.source, self.machine, "asm").decode()

    @lazy
    def object(self) -> bytes:
        return compiler.build(self.source, self.machine, "object")

    def _names(self) -> list[str]:
        """Each ends in a word for its role, which keeps it clear of all of Mojo's names."""
        names = [f"{name}_size" for name in self._kernel.op["dimensions"]]
        for each in self._kernel.op["parameters"]:
            names.append(f"{each.name}_data" if each.access else f"{each.name}_value")
            names += [f"{each.name}_stride{axis}" for axis in range(len(each.shape))]
        return [
            name if name.isascii() and name.isidentifier() else "" for name in [*names, "threads"]
        ]


def _machine(target: str) -> Target:
    if target not in _TARGETS:
        raise Error(f"error: unknown target '{target}'; those of Mojo are {', '.join(_TARGETS)}")
    return without_dots(target_named(target.replace("mojo", "cpu")))


def stages(kernel: Translation, target: str) -> MojoStages:
    made = MojoStages(kernel, _machine(target))
    made.target = target
    return made


def runner(kernel: Translation, signature: Signature, target: str, tuning: Tuning) -> Runner:
    machine = _machine(target)
    compiler.version()
    made = launcher(kernel, signature, machine, tuning, MojoStages)
    made.device = {"device_uri": target, "provider": "mojo", "vector_bits": machine.vector_bits}
    return made
