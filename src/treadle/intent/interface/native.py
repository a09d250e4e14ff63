"""The provider of the `cpu` targets: Treadle's own compiler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.codegen.target import Target, target_named
from treadle.intent.interface.stages import Stages, Translation

if TYPE_CHECKING:
    from treadle.intent.interface.binding import Signature
    from treadle.intent.interface.compiled import Runner, Tuning
    from treadle.intent.interface.launcher import Launcher


def stages(kernel: Translation, target: str) -> Stages:
    from treadle.intent.interface.linkable import Linkable

    return Linkable(kernel, target_named(target))


def runner(kernel: Translation, signature: Signature, target: str, tuning: Tuning) -> Runner:
    return launcher(kernel, signature, target_named(target), tuning, Stages)


def launcher(
    kernel: Translation, signature: Signature, target: Target, tuning: Tuning, kind: type[Stages]
) -> Launcher:
    """Runs the objects that `kind` makes, through the native boundary and the pool."""
    from treadle.cpu.runtime.loader import require_runnable
    from treadle.intent.interface.code import Code
    from treadle.intent.interface.launcher import Launcher

    require_runnable(target)
    if not tuning.wanted:
        return Launcher(
            signature, lambda variant, _: (Code(kernel, variant, target, {}, kind), None)
        )
    from treadle.intent.interface.tuning import Tuner

    return Launcher(signature, Tuner(kernel, signature, target, tuning, kind).supply)
