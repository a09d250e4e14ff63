"""The types of elements and of run-time scalars."""

from __future__ import annotations

from treadle.support.errors import Error


class DType:
    """There is one instance of each. `family` is `bool`, `signed`, `unsigned` or `float`."""

    __slots__ = ("bits", "family", "name")

    def __init__(self, name: str, family: str, bits: int) -> None:
        self.name = name
        self.family = family
        self.bits = bits
        DTYPES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return dtype, (self.name,)


DTYPES: dict[str, DType] = {}

bool = DType("bool", "bool", 1)
index = DType("index", "signed", 64)
i8 = DType("i8", "signed", 8)
i16 = DType("i16", "signed", 16)
i32 = DType("i32", "signed", 32)
i64 = DType("i64", "signed", 64)
u8 = DType("u8", "unsigned", 8)
u16 = DType("u16", "unsigned", 16)
u32 = DType("u32", "unsigned", 32)
u64 = DType("u64", "unsigned", 64)
f16 = DType("f16", "float", 16)
bf16 = DType("bf16", "float", 16)
f32 = DType("f32", "float", 32)
f64 = DType("f64", "float", 64)
f8e4m3fn = DType("f8e4m3fn", "float", 8)
f8e5m2 = DType("f8e5m2", "float", 8)


def dtype(name: str) -> DType:
    """The dtype of that name, such as `"f32"`. It works outside kernels too."""
    if not isinstance(name, str) or name not in DTYPES:
        raise Error(f"there is no dtype {name!r}; wanted one of {', '.join(DTYPES)}")
    return DTYPES[name]
