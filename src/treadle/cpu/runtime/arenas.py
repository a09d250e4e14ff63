"""The memory behind `wave.scratch`: for each thread, one arena for `main` and one for tasks.

An arena is a mapping that starts with its own length, held under a thread-specific key. It stays
between calls unless it is huge, is unmapped when its thread ends, and is not inherited by `fork`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.system import prefer_huge_pages

KEPT = 128 << 20
_LEAST = 256 << 10
_HEADER = 64
_LEVELS = 2
_READ_WRITE, _PRIVATE_ANONYMOUS, _MADV_DONTFORK = 0x3, 0x22, 10


def define(unit: Unit) -> None:
    unit.record("arena_keys", _LEVELS)
    for body in (open_arenas, forget_arenas, scratch, trim_arenas, _replace_arena, _unmap):
        unit.define(body)


def _key(code: Function, level: Word | int) -> Word:
    return code.address("arena_keys")[level]


def _arena(code: Function, level: Word | int) -> Word:
    return code.call("pthread_getspecific", _key(code, level))


def open_arenas(code: Function) -> None:
    """Gives 1 if that fails."""
    for level in range(_LEVELS):
        key = code.address("arena_keys") + 8 * level
        with code.when(code.call("pthread_key_create", key, code.address("_unmap")) << 32):
            code.give(1)


def forget_arenas(code: Function) -> None:
    for level in range(_LEVELS):
        code.call("pthread_setspecific", _key(code, level), 0)


def scratch(code: Function, level: Word, size: Word) -> None:
    code.require((size >= 0) & (size < 1 << 60))
    arena, needed = _arena(code, level), size + _HEADER
    with code.when(arena), code.when(needed <= arena[0]):
        code.give(arena + _HEADER)
    code.call("_replace_arena", level, 0)
    # Pages cost nothing until they are touched, so there is room to grow.
    length = code.select(needed > KEPT, needed, (needed * 2).max(_LEAST).min(KEPT))
    fresh = code.call("mmap", 0, length, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)
    code.require(fresh.differs(-1))
    code.call("madvise", fresh, length, _MADV_DONTFORK)
    prefer_huge_pages(code, fresh, length)
    fresh[0] = length
    code.call("_replace_arena", level, fresh)
    code.give(fresh + _HEADER)


def trim_arenas(code: Function) -> None:
    for level in range(_LEVELS):
        arena = _arena(code, level)
        with code.when(arena), code.when(arena[0] > KEPT):
            code.call("_replace_arena", level, 0)


@contextmanager
def set_aside(code: Function) -> Iterator[None]:
    """The code within finds that its thread has no arenas."""
    arenas = [_arena(code, level) for level in range(_LEVELS)]
    code.call("forget_arenas")
    yield
    for level, arena in enumerate(arenas):
        code.call("_replace_arena", level, arena)


def _replace_arena(code: Function, level: Word, arena: Word) -> None:
    old = _arena(code, level)
    with code.when(old):
        code.call("_unmap", old)
    code.call("pthread_setspecific", _key(code, level), arena)


def _unmap(code: Function, arena: Word) -> None:
    code.call("munmap", arena, arena[0])
