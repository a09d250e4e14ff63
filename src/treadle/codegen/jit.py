"""LLVM text to machine code, and machine code into this process.

One lock covers every use of LLVM and is held across `fork`, so that a child never inherits LLVM in
the middle of a call. For the same reason LLVM's objects are closed under it, not left to `__del__`.
"""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from treadle.codegen.target import Target, host_target
from treadle.codegen.traits import traits_of

_LONG = 3000  # Lines of LLVM text.
_ANY = 2**32 - 1
# EVEX, opcode map 3, any registers, a mask without zeroing, and opcode 0x25.
_MAPS, _MASKS = bytes(range(3, 256, 16)), bytes(byte for byte in range(128) if byte & 7)
_MERGING_TERNLOG = re.compile(
    rb"\x62[%b].[%b]\x25" % (re.escape(_MAPS), re.escape(_MASKS)), re.DOTALL
)
_MERGING_TERNLOG_TEXT = re.compile(r"vpternlog.*\{%k\d\}(?! \{z\})")
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_serial_numbers = count()


def compile_object(
    text: str,
    target: Target,
    exports: Collection[str] | None = None,
    *,
    quick: bool = False,
    optimize: bool = True,
) -> bytes:
    """A position-independent ELF object.

    Functions not named in `exports`, if it is given, are private, so they are not compiled again
    once they are inlined. `quick` gives up some of the code's speed for much less compile time.
    Without `optimize`, only the passes on LLVM's IR are spared, for text that is already tidy.
    """
    with _optimized(text, target, exports, quick, optimize) as (module, machine):
        code = bytes(machine.emit_object(module))
    if traits_of(target).avx512 and not quick and _MERGING_TERNLOG.search(code):
        with _optimized(text, target, exports, quick, optimize) as (module, machine):
            return bytes(machine.emit_object(_without_folded_loads(module)))
    return code


def optimized_text(text: str, target: Target, exports: Collection[str] | None = None) -> str:
    with _optimized(text, target, exports) as (module, _):
        return str(module)


def assembly(text: str, target: Target, exports: Collection[str] | None = None) -> str:
    with _optimized(text, target, exports) as (module, machine):
        code = str(machine.emit_assembly(module))
    if traits_of(target).avx512 and _MERGING_TERNLOG_TEXT.search(code):
        with _optimized(text, target, exports) as (module, machine):
            return str(machine.emit_assembly(_without_folded_loads(module)))
    return code


def _without_folded_loads(module: Any) -> Any:
    """Slower code, for when there is a `vpternlog` whose false lanes keep their values.

    LLVM 22 may give one the wrong truth table as it folds a load in (its issue 157929). The load
    may have been hoisted out since, so the instruction does not show whether it is right.
    """
    for function in module.functions:
        if not function.is_declaration:
            function.add_function_attribute("optnone")
    return module


class Library:
    """An object linked into this process. `library[name]` is the address of one of `symbols`.

    The code is unloaded when the last reference to the library goes, but never at exit, when other
    threads may still be running it.
    """

    def __init__(self, code: bytes, symbols: Collection[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        with _lock:
            self._tracker = builder.link(_linker(), f"treadle.{next(_serial_numbers)}")
        weakref.finalize(self, _unload, self._tracker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


def _unload(tracker: Any) -> None:
    with _lock:
        tracker.close()


@cache
def _linker() -> Any:
    _initialize()
    # The older linker may place sections too far apart for the small code model.
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _machine(target: Target, quick: bool) -> Any:
    _initialize()
    features = [f"+{name}" for name in sorted(target.features)]
    if target.cpu == host_target().cpu:  # A hypervisor may hide features that the name implies.
        hidden = llvm.get_host_cpu_features().keys() - target.features
        features = [f"-{name}" for name in sorted(hidden)] + features
    if "avx512f" in target.features:
        features.append("-prefer-256-bit")
    abi = "lp64d" if target.architecture == "riscv64" else ""
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        ",".join(features),
        opt=0 if quick else 2,
        reloc="pic",
        codemodel="small",
        abiname=abi,
    )


@contextmanager
def _optimized(
    text: str,
    target: Target,
    exports: Collection[str] | None,
    quick: bool = False,
    optimize: bool = True,
) -> Iterator[tuple[Any, Any]]:
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(target, quick)
        module.triple = target.triple
        with machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()  # LLVM's passes abort the process on invalid input.
        if exports is not None:
            for function in module.functions:
                if not function.is_declaration and function.name not in exports:
                    function.linkage = "internal"
        _optimize(module, machine, quick or not optimize, unrolls=traits_of(target).gpu)
        if "@llvm.debugtrap(" in text:
            _arm_traps(module)
        long = text.count("\n") > _LONG and not traits_of(target).gpu
        with (
            # In long code, strength reduction is a quarter of the compile time, and gains little.
            _option("disable-lsr", "true" if long else "false", "false"),
            # A short loop that straddles two cache lines can take twice as long.
            _option("x86-experimental-pref-innermost-loop-alignment", 5, 4),
        ):
            yield module, machine


@contextmanager
def _option(name: str, value: object, usual: object) -> Iterator[None]:
    """LLVM's options are process-wide, hence the reset."""
    llvm.set_option("treadle", f"-{name}={value}")
    try:
        yield
    finally:
        llvm.set_option("treadle", f"-{name}={usual}")


def _arm_traps(module: Any) -> None:
    """The optimizer would end a block at `llvm.trap`, and LLVM 22 aborts on two such for gfx11."""
    for function in module.functions:
        if function.name == "llvm.debugtrap":
            function.name = "llvm.trap"


def _optimize(module: Any, machine: Any, quick: bool, unrolls: bool) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=2) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        tuning.loop_unrolling = True
        with (
            llvm.create_pass_builder(machine, tuning) as builder,
            _quick_passes() if quick else builder.getModulePassManager() as passes,
            # On a CPU, unroll loops fully or not at all: our vectors span several registers.
            _option("unroll-max-count", _ANY if unrolls else 1, _ANY),
        ):
            passes.run(module, builder)


def _quick_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes
