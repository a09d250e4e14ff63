"""A Python kernel as an object that C can call with none of Treadle's runtime, and its header."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from treadle.codegen.builder import Function, Lanes, Unit, quoted
from treadle.codegen.emit import emit
from treadle.codegen.riscv import trap_if_too_narrow
from treadle.codegen.services import PARALLEL, SCRATCH
from treadle.codegen.traits import traits_of
from treadle.cpu import headers
from treadle.cpu.program import Site
from treadle.intent.interface.binding import is_written, numpy_dtype, shape_text
from treadle.intent.interface.stages import Stages
from treadle.intent.kir.ops import Parameter
from treadle.loom.dialects import OPS
from treadle.support.lazy import lazy

_POOL = """\
#ifndef TREADLE_POOL
#define TREADLE_POOL
typedef void treadle_work(void *job, int64_t first, int64_t last);
// Your threads. `parallel` calls `work(job, first, last)` on ranges that cover 0..count once, on
// any threads and in any order, and returns when all have returned.
typedef struct treadle_pool {
    int64_t threads;
    void (*parallel)(void *context, treadle_work *work, void *job, int64_t count);
    void *context;
} treadle_pool;
#endif"""

# `wave.parallel` on a `treadle_pool`, whose address stands in the place of the scratch service. A
# job is the call's status, a task and its captures. The first task to fail has its say.
_SERVICES = f"""
define internal void @treadle.work(ptr %job, i64 %first, i64 %last) nounwind {{
  %own = alloca [8 x i64]
  store [8 x i64] zeroinitializer, ptr %own
  %fields = load [3 x ptr], ptr %job
  %status = extractvalue [3 x ptr] %fields, 0
  %task = extractvalue [3 x ptr] %fields, 1
  %captures = extractvalue [3 x ptr] %fields, 2
  call i64 %task(ptr %own, ptr %captures, i64 %first, i64 %last)
  %number = load i64, ptr %own
  %fine = icmp eq i64 %number, 0
  br i1 %fine, label %done, label %claim
claim:
  %pair = cmpxchg ptr %status, i64 0, i64 %number monotonic monotonic
  %won = extractvalue {{i64, i1}} %pair, 1
  br i1 %won, label %report, label %done
report:
  %from = getelementptr i64, ptr %own, i64 1
  %to = getelementptr i64, ptr %status, i64 1
  %details = load [7 x i64], ptr %from
  store [7 x i64] %details, ptr %to
  br label %done
done:
  ret void
}}
define internal void @treadle.parallel(
    ptr %status, ptr %costs, ptr %task, ptr %captures, i64 %count) nounwind {{
  %job = alloca [3 x ptr]
  %cell = getelementptr i64, ptr %status, i64 {SCRATCH}
  %pool = load ptr, ptr %cell
  %none = icmp eq ptr %pool, null
  %few = icmp slt i64 %count, 2
  %alone = or i1 %none, %few
  br i1 %alone, label %here, label %shared
here:
  %some = icmp sgt i64 %count, 0
  br i1 %some, label %run, label %done
run:
  call i64 %task(ptr %status, ptr %captures, i64 0, i64 %count)
  br label %done
shared:
  %one = insertvalue [3 x ptr] poison, ptr %status, 0
  %two = insertvalue [3 x ptr] %one, ptr %task, 1
  %three = insertvalue [3 x ptr] %two, ptr %captures, 2
  store [3 x ptr] %three, ptr %job
  %fields = load [3 x ptr], ptr %pool
  %parallel = extractvalue [3 x ptr] %fields, 1
  %context = extractvalue [3 x ptr] %fields, 2
  call void %parallel(ptr %context, ptr @treadle.work, ptr %job, i64 %count)
  br label %done
done:
  ret void
}}
"""
_NEGATIVE = Site("", "a dimension is negative", 0)
_MOST_THREADS = 1 << 20
_STATUS_BYTES = 64


class Word(NamedTuple):
    """An argument of `main`: what C passes for it, if anything, times `scale`."""

    element: str
    passed: headers.Argument | None
    scale: int = 1


class Linkable(Stages):
    STAGES: ClassVar[Mapping[str, str]] = {
        **{stage: name for stage, name in Stages.STAGES.items() if stage != "object"},
        "header": "header",
        "object": "object",
    }

    @lazy
    def symbol(self) -> str:
        return f"{self._kernel.name}_call"

    @lazy
    def words(self) -> list[Word]:
        words = [Word("i64", ("int64_t", name)) for name in self._kernel.op["dimensions"]]
        for parameter, unit in zip(self._kernel.op["parameters"], self._variant.unit, strict=True):
            words += _view(parameter, unit) if parameter.access else [_scalar(parameter)]
        return words

    @lazy
    def sites(self) -> list[Site]:
        return [*self.entry.sites, _NEGATIVE]

    @lazy
    def header(self) -> str:
        pool = "const treadle_pool *", "or NULL, to use only the calling thread"
        arguments = [headers.STATUS, pool, *(word.passed for word in self.words if word.passed)]
        notes = [
            "Returns status[0]. Strides count elements. An array that is written must not overlap",
            "itself or another.",
            *headers.failures(self.sites),
        ]
        declared = headers.declaration("int64_t", self.symbol, arguments)
        return headers.header(self.machine, [_POOL, f"{headers.comment(notes)}\n{declared}"])

    @lazy
    def source(self) -> str:
        module = self.entry.module
        for function in module.ops:
            function.attrs.pop("visibility", None)
            for op in function.walk():
                if op.name == "wave.scratch":  # With no arenas, a function frees its own memory.
                    op.kind = OPS["wave.reserve"]
        unit = Unit(module, traits_of(self.machine))
        self._write_entry(Function(unit))
        return emit(module, self.machine) + _SERVICES + "\n".join(unit.parts) + "\n"

    def _write_entry(self, function: Function) -> None:
        given, pool = function.fresh("ptr"), function.fresh("ptr")
        parameters, one = [given, pool], function.constant("i64", 1, 1)
        trap_if_too_narrow(function)
        status = function.alloca(8 * PARALLEL + 8, 8)
        function.call_void("llvm.memset", status, f"i8 0, i64 {_STATUS_BYTES}, i1 false")
        status.at(8 * SCRATCH).store(pool, 8)
        status.at(8 * PARALLEL).store(Lanes(function, "@treadle.parallel", "ptr", 1), 8)
        arguments = []
        for element, passed, scale in self.words:
            value = function.fresh(element) if passed else one
            parameters += [value] if passed else []
            arguments.append(value if scale == 1 else value * scale)
        [threads] = function.choose(
            pool.compare("eq", 0), lambda: [one], lambda: [pool.load("i64", align=8)]
        )
        signs = function.constant("i64", 1, 0)
        for dimension in arguments[: len(self._kernel.op["dimensions"])]:
            signs |= dimension

        def refuse() -> list[Lanes]:
            status.store(one.like(len(self.sites)), 8)
            return []

        def run() -> list[Lanes]:
            count = threads.at_least(1).at_most(_MOST_THREADS)
            function.call_void("main.local", status, *arguments, count)
            return []

        function.choose(signs < 0, refuse, run)
        function.call_void("llvm.memcpy", given, status, f"i64 {_STATUS_BYTES}, i1 false")
        function.lines.append(f"ret {status.load('i64', align=8)}")
        listed = ", ".join(map(str, parameters))
        function.finish(f"i64 @{quoted(self.symbol.encode())}({listed}) nounwind")


def _scalar(parameter: Parameter) -> Word:
    meaning = f"{parameter.name}: {parameter.dtype}"
    if parameter.dtype.startswith(("f", "bf")):
        return Word("double", ("double", meaning))
    return Word("i64", ("uint64_t" if parameter.dtype == "u64" else "int64_t", meaning))


def _view(parameter: Parameter, unit: int | None) -> Iterator[Word]:
    dtype = numpy_dtype(parameter)
    whole = f"{'u' * (dtype.kind != 'i')}int{8 * dtype.itemsize}_t"
    element = {"f32": "float", "f64": "double"}.get(parameter.dtype, whole)
    declared = parameter.strides or [None] * len(parameter.shape)
    strides = [1 if at == unit else stride for at, stride in enumerate(declared)]
    fixed = [f", stride {x} along axis {at}" for at, x in enumerate(strides) if x is not None]
    meaning = f"{parameter.name}: {parameter.dtype} {shape_text(parameter.shape)}{''.join(fixed)}"
    yield Word("ptr", (f"{'const ' * (not is_written(parameter))}{element} *", meaning))
    for axis, stride in enumerate(strides):
        passed = "int64_t", f"{parameter.name}: stride along axis {axis}"
        scale = dtype.itemsize * (1 if stride is None else stride)
        yield Word("i64", passed if stride is None else None, scale)
