"""Random Python kernels on NaN, infinities, signed zeros, subnormals and the integers' limits.

Any float may be NaN, infinite or -0, since those sum alike in any order. One with no bound may also
be a fraction, subnormal or huge. It meets only operations that round once, until it is tamed.
"""

import re
from functools import cache
from math import inf

import numpy as np
from op_trials import draw
from python_expressions import EXACT, INTEGERS
from python_kernels import Generator

from treadle.intent.interface.binding import numpy_dtype
from treadle.intent.kir.ops import Parameter

EITHER_ZERO = re.compile(r"sum\(|contract|region_fold|^pair|_num\(")
LOOM_NAMES = {"f8e4m3fn": "f8E4M3", "f8e5m2": "f8E5M2", "index": "i64"}


@cache
def edge_values(dtype, position):
    """Edge values and random ones."""
    element = LOOM_NAMES.get(dtype, dtype.replace("u", "i"))
    return draw(element, 600, position).ravel().view(numpy_dtype(Parameter("", dtype)))


class EdgeGenerator(Generator):
    def __init__(self, seed, cut=()):
        self.wild = set()
        super().__init__(seed, cut)

    def _sizes(self):
        """Values matter more than sizes here, and `reference` is slow."""
        return {name: n if n < 40 else self.one(4, 9, 33) for name, n in super()._sizes().items()}

    def numbers(self, parameter, count, rng):
        values = super().numbers(parameter, count, rng)
        if parameter.dtype == "bool":
            return values
        if parameter.dtype in INTEGERS or parameter.name in self.wild:
            edges, share = edge_values(parameter.dtype, rng.randrange(6)), rng.choice([0.1, 1])
        else:
            edges = np.array(rng.sample([np.nan, inf, -inf, -0.0, -0.0], rng.randint(1, 3)))
            edges, share = edges.astype(values.dtype), rng.choice([0, 0.003, 0.03, 0.3, 1])
        chance = np.random.default_rng(rng.getrandbits(32))
        return np.where(chance.random(count) < share, chance.choice(edges, count), values)

    def let(self, text, dtype, shape, bound=inf, whole=True):
        if dtype in EXACT and EITHER_ZERO.search(text):
            text += " + 0.0"
        return super().let(text, dtype, shape, bound, whole)

    def literal(self, dtype, number=None):
        """Adding -0 changes nothing, where adding 0 would hide a zero's sign."""
        return "-0.0" if dtype in EXACT and number == 0 else super().literal(dtype, number)

    def changed(self, form, var, bound=inf):
        return self.let(form.replace("$", var.text), var.dtype, var.shape, bound, var.whole)

    def input(self, dtype, shape):
        slab = super().input(dtype, shape)
        if self.overlapping or self.chance(0.5):
            return slab
        self.wild.add(slab.name)
        return slab._replace(bound=inf)

    def tamed(self, var, bound):
        clamped = super().tamed(var, bound)
        if clamped is var or var.bound < inf:
            return clamped
        form = self.one("I.floor($)", f"I.select({var} - {var} == 0.0, I.floor($), {var})")
        return self.changed(form, clamped, clamped.bound)

    def finite(self, var):
        if var.dtype not in EXACT:
            return var
        return self.changed("I.select($ - $ == 0.0, $, 1.0)", var, var.bound)

    def factor(self, dtype, shape, depth):
        return self.finite(super().factor(dtype, shape, depth))

    def limit(self, dtype):
        """The text of an edge value."""
        number = self.one(*edge_values(dtype, 0)[:20])
        if dtype in INTEGERS:
            return f"({number})"
        return f"I.cast({float(number)!r}, I.{dtype})" if np.isfinite(number) else "-0.0"

    def combined(self, a, b):
        if a.dtype == "bool" or self.chance(0.5):
            return super().combined(a, b)
        if a.dtype in EXACT:  # A maximum keeps a product from fusing with a sum.
            forms = ["{} + {}", "{} - {}", "{} / {}", "I.maximum({} * {}, -2.0)"]
            forms += ["I.maximum_num({}, {})", "I.minimum_num({}, {})"]
        else:
            last = 8 * edge_values(a.dtype, 0).itemsize - 1
            forms = [f"{{}} {sign} ({{}} & {last})" for sign in ("<<", ">>")]
            forms += [f"{{}} {sign} ({{}} << 1 | 2)" for sign in ("//", "%")]
        return self.let(self.one(*forms).format(a, b), a.dtype, a.shape, inf, a.whole or b.whole)

    def unary(self, dtype, shape, depth):
        if dtype == "bool" or self.chance(0.5):
            return super().unary(dtype, shape, depth)
        a, limit = self.tensor(dtype, shape, depth), self.limit(dtype)
        forms = ["$ + {}", "{} - $", "I.maximum($, {})", "I.minimum({}, $)"]
        forms += [f"I.select($ {self.one('<', '<=', '>', '>=', '==', '!=')} {{0}}, {{0}}, $)"]
        if dtype in EXACT:
            forms += ["I.sqrt($)", "I.floor($)", "{} / $", "I.minimum($ * {}, 3.0)"]
        else:
            forms += ["$ * {}", "$ & {}", "$ | {}", "$ ^ {}"]
            forms += ["$ // {}", "$ % {}"] * 2 * (limit not in ("(0)", "(-1)"))
        return self.changed(self.one(*forms).format(limit), a)

    def converted(self, a, dtype):
        if a.dtype != dtype and (dtype in EXACT or dtype == "bool") and self.chance(0.5):
            return self.let(f"I.cast({a}, I.{dtype})", dtype, a.shape, inf, a.whole)
        return super().converted(self.finite(a) if dtype in INTEGERS else a, dtype)
