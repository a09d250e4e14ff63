"""The f32 FMA peak, measured in turns with the contestants."""

from benchmarks.timing import take_turn
from treadle.codegen.target import Target
from treadle.explain.peak import Spinner


class Peak:
    """`flops` is the best rate that any `measure` has seen, and `quiet` whether one ran alone."""

    def __init__(self, target: Target, threads: int) -> None:
        self.spinner, self.flops, self.quiet = Spinner(target, threads), 0.0, False

    def measure(self, seconds: float) -> None:
        self.quiet |= take_turn(self._trial, seconds).quiet

    def _trial(self) -> None:
        self.flops = max(self.flops, self.spinner.rate())
