"""What each atomic makes of the old value, its operand and, for a few, a second operand."""

from __future__ import annotations

from treadle.amdgpu.emulator.numbers import Number, packed, width_of
from treadle.amdgpu.emulator.semantics.floats import least, most
from treadle.amdgpu.emulator.semantics.rows import Function

UPDATES: dict[str, Function] = {
    "add": lambda old, a, b: old + a,
    "sub": lambda old, a, b: old - a,
    "rsub": lambda old, a, b: a - old,
    "and": lambda old, a, b: old & a,
    "or": lambda old, a, b: old | a,
    "xor": lambda old, a, b: old ^ a,
    "mskor": lambda old, a, b: old & ~a | b,
    "inc": lambda old, a, b: (old >= a).pick(0, old + 1),
    "dec": lambda old, a, b: (old.eq(0) | (old > a)).pick(a, old - 1),
    "cond_sub": lambda old, a, b: (old >= a).pick(old - a, old),
    "wrap": lambda old, a, b: (old >= a).pick(old - a, old + b),
    **dict.fromkeys(("sub_clamp", "csub"), lambda old, a, b: old.max(a) - a),
    **dict.fromkeys(("swap", "storexchg"), lambda old, a, b: a),
    **dict.fromkeys(("cmpswap", "cmpstore"), lambda old, a, b: old.eq(b).pick(a, old)),
    **dict.fromkeys(
        ("min", "min_num"), lambda old, a, b: least(old, a) if a.is_float else old.min(a)
    ),
    **dict.fromkeys(
        ("max", "max_num"), lambda old, a, b: most(old, a) if a.is_float else old.max(a)
    ),
}


def update(name: str, *words: Number) -> Number:
    """`name` is a key and a type, as in `add_u32`. A 16-bit type comes in packed pairs."""
    key, _, type = name.rpartition("_")
    fields = range(2 if width_of(type) == 16 else 1)
    return packed([UPDATES[key](*(word.field(type, at) for word in words)) for at in fields], type)
