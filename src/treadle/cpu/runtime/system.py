"""What the native runtime needs from the processor and from Linux."""

from __future__ import annotations

from treadle.cpu.runtime.native import Function, Word

_CLOCK_MONOTONIC = 1
_MADV_HUGEPAGE, _HUGE_PAGE = 14, 2 << 20
_FUTEX = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 128, 129


def now(code: Function) -> Word:
    """A clock in roughly nanoseconds. It only steers scheduling, so it need not be exact."""
    if code.unit.architecture == "x86_64":  # The time-stamp counter runs at 1 to 5 GHz.
        return code.call("llvm.readcyclecounter") >> 1
    time = code.stack(2)
    code.call("clock_gettime", _CLOCK_MONOTONIC, time)
    return time[0] * 10**9 + time[1]


def pause(code: Function) -> None:
    """One turn of a spinning wait."""
    if code.unit.architecture == "x86_64":
        code.unit.declare("pause", "declare void @llvm.x86.sse2.pause()")
        code.emit("call void @llvm.x86.sse2.pause()")
    else:
        code.unit.declare("pause", "declare void @llvm.aarch64.isb(i32)")
        code.emit("call void @llvm.aarch64.isb(i32 15)")


def prefetch(code: Function, address: Word) -> None:
    code.unit.declare("prefetch", "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    code.emit(f"call void @llvm.prefetch.p0(ptr {code.pointer(address)}, i32 0, i32 3, i32 1)")


def sleep_while(code: Function, address: Word, value: int) -> None:
    """Blocks while the first word at `address` holds the small number `value`."""
    with code.loop():
        code.leave_if(address.acquire(0).differs(value))
        code.call("syscall", _FUTEX[code.unit.architecture], address, _FUTEX_WAIT_PRIVATE, value, 0)


def wake(code: Function, address: Word) -> None:
    code.call("syscall", _FUTEX[code.unit.architecture], address, _FUTEX_WAKE_PRIVATE, 1, 0)


def prefer_huge_pages(code: Function, start: Word, length: Word) -> None:
    """`start` is on a page boundary."""
    with code.when(length >= 2 * _HUGE_PAGE):
        code.call("madvise", start, length, _MADV_HUGEPAGE)
