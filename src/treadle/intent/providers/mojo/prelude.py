"""The definitions that printed code relies on. A module gets only those that it uses.

None comes from `std.math`, whose functions are not IEEE at the edges.
"""

from __future__ import annotations

import re

_IMPORTS = {
    "std.atomic": ("Atomic", "Ordering", "fence"),
    "std.ffi": ("external_call",),
    "std.memory": ("bitcast", "pack_bits", "stack_allocation"),
    "std.sys": ("CompilationTarget", "inlined_assembly", "llvm_intrinsic"),
    "std.sys.intrinsics": ("gather", "likely", "scatter", "unlikely"),
}

_CONSTANTS = {
    **{f"i{bits}": f"DType.int{bits}" for bits in (8, 16, 32, 64, 256)},
    **{f"f{bits}": f"DType.float{bits}" for bits in (16, 32, 64)},
    "INF": "FloatLiteral.infinity",
    "Bytes": "Pointer[UInt8, MutUntrackedOrigin]",
    "Task": 'def(Bytes, Bytes, Int64, Int64) thin abi("C") -> Int64',
}

# Each is below those that it uses.
_DEFINITIONS = '''\
comptime Mask[n: Int] = SIMD[DType.bool, n]

comptime Unsigned[T: DType] = (
    DType.uint8 if T == DType.int8
    else DType.uint16 if T == DType.int16
    else DType.uint32 if T == DType.int32
    else DType.uint64 if T == DType.int64
    else DType.uint256
)

@always_inline
def unsigned(x: SIMD) -> SIMD[Unsigned[x.dtype], x.length]:
    return x.cast[Unsigned[x.dtype]]()

@always_inline
def lshr(a: SIMD, b: type_of(a)) -> type_of(a):
    return (unsigned(a) >> unsigned(b)).cast[a.dtype]()

@always_inline
def udiv(a: SIMD, b: type_of(a)) -> type_of(a):
    return (unsigned(a) / unsigned(b)).cast[a.dtype]()

@always_inline
def urem(a: SIMD, b: type_of(a)) -> type_of(a):
    return a - udiv(a, b) * b

@always_inline
def srem(a: SIMD, b: type_of(a)) -> type_of(a):
    return a - a / b * b

@always_inline
def llvm[name: StaticString](a: SIMD) -> type_of(a):
    return llvm_intrinsic[name, type_of(a), has_side_effect=False](a)

@always_inline
def llvm2[name: StaticString](a: SIMD, b: type_of(a)) -> type_of(a):
    return llvm_intrinsic[name, type_of(a), has_side_effect=False](a, b)

@always_inline
def umin(a: SIMD, b: type_of(a)) -> type_of(a):
    return llvm2["llvm.umin"](a, b)

@always_inline
def umax(a: SIMD, b: type_of(a)) -> type_of(a):
    return llvm2["llvm.umax"](a, b)

@always_inline
def at[T: AnyType = UInt8](buffer: Bytes, offset: Int64) -> Pointer[T, MutUntrackedOrigin]:
    """Offsets count bytes."""
    return buffer.unsafe_offset(Int(offset)).unsafe_bitcast[T]()

@always_inline
def load[T: DType, n: Int = 1](buffer: Bytes, offset: Int64) -> SIMD[T, n]:
    return at[Scalar[T]](buffer, offset).unsafe_load[width=n, alignment=1]()

@always_inline
def store(value: SIMD, buffer: Bytes, offset: Int64):
    at[Scalar[value.dtype]](buffer, offset).unsafe_store[alignment=1](value)

@always_inline
def stream(value: SIMD, buffer: Bytes, offset: Int64):
    """A store that bypasses the caches."""
    at[Scalar[value.dtype]](buffer, offset).unsafe_store[alignment=16, non_temporal=True](value)

@always_inline
def load_masked[T: DType, n: Int](buffer: Bytes, offset: Int64, mask: Mask[n]) -> SIMD[T, n]:
    """A false lane touches no memory, and reads zero."""
    var place = at(buffer, offset)
    var own = mask
    # LLVM folds a load into an instruction with the same mask, and may take it out again unmasked.
    comptime if CompilationTarget.has_avx512f():
        var one = inlined_assembly["", Int8, constraints="=r,0", has_side_effect=False](Int8(1))
        own &= SIMD[DType.int8, n](one).ne(0)
    return llvm_intrinsic["llvm.masked.load", SIMD[T, n]](place, Int32(1), own, SIMD[T, n](0))

@always_inline
def store_masked(value: SIMD, buffer: Bytes, offset: Int64, mask: SIMD[DType.bool, value.length]):
    llvm_intrinsic["llvm.masked.store", NoneType](value, at(buffer, offset), Int32(1), mask)

@always_inline
def load_each[T: DType, n: Int](buffer: Bytes, offsets: SIMD[i64, n], mask: Mask[n]) -> SIMD[T, n]:
    var places = (offsets + Int64(Int(buffer))).cast[DType.int]()
    return gather[alignment=1](places, mask, SIMD[T, n](0))

@always_inline
def store_each[T: DType, n: Int](
    value: SIMD[T, n], buffer: Bytes, offsets: SIMD[i64, n], mask: Mask[n]
):
    scatter[alignment=1](value, (offsets + Int64(Int(buffer))).cast[DType.int](), mask)

@always_inline
def clear(buffer: Bytes, size: Int64):
    llvm_intrinsic["llvm.memset", NoneType](buffer, Int8(0), size, False)

@always_inline
def fetch[level: Int, write: Bool = False](buffer: Bytes, offset: Int64):
    """A hint to bring a line into the cache of that level. It never faults."""
    comptime intent, locality = Int32(Int(write)), Int32(4 - level)
    llvm_intrinsic["llvm.prefetch", NoneType](at(buffer, offset), intent, locality, Int32(1))

@always_inline
def compare_exchange[T: DType, //, ordering: Ordering, reading: Ordering](
    buffer: Bytes, offset: Int64, expected: Scalar[T], value: Scalar[T]
) -> Scalar[T]:
    """Gives the old value."""
    var found = expected
    _ = Atomic[Scalar[T]].compare_exchange[success_ordering=ordering, failure_ordering=reading](
        at[Scalar[T]](buffer, offset), found, value
    )
    return found

@always_inline
def failed(status: Bytes) -> Bool:
    return load[i64](status, 0) != 0

@always_inline
def granted(status: Bytes, address: Int) -> Bytes:
    """Memory that was asked for. If there is none, the call has `failed`."""
    if address == 0:
        store(Int64(OUT_OF_MEMORY), status, 0)
        return status
    return Bytes(unsafe_from_address=address)

@always_inline
def scratch(status: Bytes, level: Int64, size: Int64) -> Bytes:
    """This thread's memory for `run` (level 0) or for a task (level 1), from the caller."""
    var service = at[def(Int64, Int64) thin abi("C") -> Int](status, SCRATCH)[]
    return granted(status, service(level, size))

@always_inline
def release(cell: Bytes):
    external_call["free", NoneType](at[Int](cell, 0)[])

@always_inline
def reserve(status: Bytes, cell: Bytes, size: Int64) -> Bytes:
    """`cell` holds an address and a size, and gets a larger block if it needs one."""
    if size >= load[i64](cell, 8):
        release(cell)
        var room = (size + (size >> 1) + 64) & -64
        at[Int](cell, 0)[] = external_call["aligned_alloc", Int](Int64(64), room)
        store(room, cell, 8)
    return granted(status, at[Int](cell, 0)[])

@always_inline
def parallel[site: Int](status: Bytes, task: Task, captures: Bytes, count: Int64):
    """Has the caller's threads run `task` over 0..count. It keeps each site's times in `costs`."""
    var costs = __mlir_op.`pop.global_alloc`[
        name=__mlir_attr.`"costs" : !kgen.string`,
        count=__mlir_attr.`ALL_COSTS : index`,
        alignment=__mlir_attr.`64 : index`,
        _type=__mlir_type[`!kgen.pointer<`, UInt8, `>`],
    ]()
    var service = at[def(Bytes, Bytes, Task, Bytes, Int64) thin abi("C")](status, PARALLEL)[]
    service(status, Bytes(kgen_pointer=costs), task, captures, count)
'''
_WORD = re.compile(r"(?<![\w.])[A-Za-z]\w*")
_PROSE = re.compile(r'""".*?"""|#.*')


def prelude(code: str, numbers: dict[str, int]) -> str:
    """The imports and definitions that `code` needs. `numbers` fills in the runtime's constants."""
    used, chosen = _words(code), []
    for definition in reversed(_DEFINITIONS.rstrip().split("\n\n")):
        if re.findall(r"(?:def|comptime) (\w+)", definition)[0] in used:
            used |= _words(definition)
            chosen.append(_WORD.sub(lambda word: str(numbers.get(word[0], word[0])), definition))
    imports = [
        f"from {module} import {', '.join(name for name in names if name in used)}"
        for module, names in _IMPORTS.items()
        if used.intersection(names)
    ]
    constants = [f"comptime {name} = {text}" for name, text in _CONSTANTS.items() if name in used]
    head = "\n\n".join(filter(None, ["\n".join(imports), "\n".join(constants)]))
    return "\n\n\n".join([head, *reversed(chosen)])


def _words(code: str) -> set[str]:
    return set(_WORD.findall(_PROSE.sub("", code)))
