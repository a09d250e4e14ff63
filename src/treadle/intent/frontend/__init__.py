"""From a Python kernel's source to canonical KIR. The source is parsed, never executed."""

from treadle.intent.frontend.definition import Constexpr, Definition, Helper, fn
from treadle.intent.frontend.kernel import translate

__all__ = ["Constexpr", "Definition", "Helper", "fn", "translate"]
