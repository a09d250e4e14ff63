"""Our own kernels, rewritten by each pass and run beside their originals.

A workload goes through Treadle's driver as any call does, and only the image is exchanged.
"""

import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np

import treadle
from benchmarks.contestants import with_treadle
from benchmarks.gpu.jobs import Job
from benchmarks.gpu.loom import lack_of_llvm
from benchmarks.gpu.machine import ROOT, Machine
from benchmarks.gpu.rows import OK, SKIPPED, WRONG, Row
from benchmarks.problems import EXAMPLES, Data, K, M, out
from treadle.cuda.driver import Card
from treadle.support.timing import readable

ORIGINAL = "original"
_EXACT = "dead-code", "scalar-to-uniform", "reallocate"
PIPELINES = {name: (name,) for name in (*_EXACT, "ffma-deftz", "fma-fuse")} | {"together": _EXACT}
_LAUNCHES, _ROUNDS = 20, 5

_NVCC = "horner", "branches", "centre", "window"
# The flags leave work for the rounding passes, and for `dead-code`.
_NVCC_FLAGS = {
    "nvcc": (),
    "nvcc-ftz": ("-ftz=true",),
    "nvcc-unfused": ("-fmad=false",),
    "nvcc-O0": ("-Xptxas=-O0",),
}
_TRITON = {
    **dict.fromkeys(["gelu", "dropout", "adamw"], (8 * M,)),
    **dict.fromkeys(["softmax", "layer_norm", "cumsum", "transpose"], (4 * K, 2 * K)),
    **dict.fromkeys(["matmul", "matmul_f16", "matmul_int8"], (2 * K,) * 3),
    "histogram": (16 * M,),
    "causal_attention_f16": (32, K, 64),
}
# From a `Data` and an extent to the workload and the arguments.
_LOOM = {
    "saxpy": lambda d, n: ((n * n,), (n * n, 2.5, d(n * n), d(n * n))),
    "reduce": lambda d, n: ((n * n,), (n * n, d(n * n), out(n * n // 256))),
    "softmax": lambda d, n: ((n,), (n, d(n, n), out(n, n))),
    "transpose": lambda d, n: ((n, n), (n, n, d(n, n), out(n, n))),
    "matmul": lambda d, n: ((n, n), (n, n, 64, d(n, 64), d(64, n), out(n, n))),
}
_KERNELS = [
    *(f"triton {name}" for name in reversed(_TRITON)),
    *(f"loom {name}" for name in _LOOM),
    *(f"{build} {name}" for build in _NVCC_FLAGS for name in _NVCC),
]


def checks(machine: Machine) -> Iterator[Job | Row]:
    for kernel in _KERNELS:
        if not machine.is_nvidia:
            yield Row(kernel, SKIPPED, "needs an NVIDIA card")
        elif kernel.startswith("nvcc") and not shutil.which("nvcc"):
            yield Row(kernel, SKIPPED, "needs nvcc")
        elif kernel.startswith("loom") and (reason := lack_of_llvm()):
            yield Row(kernel, SKIPPED, reason)
        else:
            yield Job(kernel, "sass:check", (kernel,))


def timings(machine: Machine, passed: set[str]) -> Iterator[Job]:
    for kernel in filter(passed.__contains__, _KERNELS):
        yield Job(f"{kernel} timed", "sass:time", (kernel,), seconds=30)


def verdicts(rows: list[Row]) -> Iterator[Row]:
    """A pass that has changed nothing has not been tried."""
    counts = Counter(row.figures.get("pipeline") for row in rows if row.status == OK)
    for name in PIPELINES if counts else ():
        if counts[name]:
            yield Row(name, note=f"kernels that it changed, and that agree: {counts[name]}")
        else:
            yield Row(name, SKIPPED, f"{name} changed no kernel")


def check(machine: Machine, kernel: str) -> Iterator[Row]:
    with _Exchange(machine) as exchange:
        work = _workload(machine, kernel)
        wanted = work()
        require_written(wanted)
        if difference(work(), wanted, ORIGINAL):
            raise RuntimeError("the original's results vary from run to run")
        for name in exchange.rewritten():
            exchange.version = name
            problem = difference(work(), wanted, name)
            status, note = (WRONG, problem) if problem else (OK, exchange.notes[name])
            yield Row(f"{kernel} {name}", status, note, {"pipeline": name})
        for reason, names in exchange.refusals.items():
            yield Row(kernel, SKIPPED, f"left as it was by {', '.join(names)}: {reason}")


def time(machine: Machine, kernel: str) -> Iterator[Row]:
    with _Exchange(machine) as exchange:
        exchange.times = {}
        _workload(machine, kernel)()
    times = {name: median(each) / _LAUNCHES for name, each in exchange.times.items()}
    ratios = (f"{x} {times[x] / times[ORIGINAL]:.3f}x" for x in times if x != ORIGINAL)
    note = ", ".join([readable(times[ORIGINAL]), *ratios])
    yield Row(f"{kernel} timed", note=note, figures={"card": times})


def require_written(results: list[np.ndarray]) -> None:
    """Else equal bits would prove nothing."""
    if not all(np.isfinite(each).all() and each.min() < each.max() for each in results):
        raise AssertionError("the original left its outputs unwritten")


def difference(found: list[np.ndarray], wanted: list[np.ndarray], pipeline: str) -> str:
    """Empty if the bits are equal, or a rounding pass has changed no more than it says it does."""
    for ours, theirs in zip(found, wanted, strict=True):
        bits = f"u{theirs.itemsize}"
        differs = ours.view(bits) != theirs.view(bits)
        if differs.any() and theirs.dtype.kind == "f" and pipeline in ("ffma-deftz", "fma-fuse"):
            bound, exact = np.finfo(np.float32).tiny, theirs.astype(float)
            if pipeline == "fma-fuse":  # Some roundings less, in sums that may cancel.
                tolerance = max(2e-5, 8 * float(np.finfo(theirs.dtype).eps))
                bound = tolerance * (abs(exact) + np.sqrt(np.mean(exact**2)))
            differs &= ~(abs(ours - exact) <= bound)
        if differs.any():
            at = differs.argmax()
            first = f"element {at} is {ours.flat[at]}, and not {theirs.flat[at]}"
            return f"{differs.sum()} of {differs.size} elements differ; {first}"
    return ""


def _workload(machine: Machine, kernel: str) -> Callable[[], list[np.ndarray]]:
    """What launches the kernel on fresh copies of its arguments, and gives those it writes."""
    source, name = kernel.split()
    written = (-1,)
    if source == "triton":
        example = EXAMPLES[name]
        given = example.arguments(example.sizes[0] if machine.is_tiny else _TRITON[name])
        launch, written = with_treadle.compiled.__wrapped__(example, "triton"), example.written
    elif source == "loom":
        workload, given = _LOOM[name](Data(), 32 if machine.is_tiny else 2 * K)
        kernels = treadle.load(str(ROOT / f"examples/{name}.loom"), device="cuda")
        launch = kernels[f"{name}_f32"][workload]
    else:
        n = K if machine.is_tiny else 8 * M
        given, kernels = (n, Data()(n), out(n)), treadle.load(_built(machine, source, name))
        launch = partial(kernels[name].launch, grid=n // 256, block=256)

    def work() -> list[np.ndarray]:
        values = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
        launch(*values)
        return [values[at] for at in written]

    return work


def _built(machine: Machine, build: str, name: str) -> str:
    if not (path := machine.scratch / f"{build}-{name}.cubin").exists():
        source = Path(__file__).with_name("kernels.cu")
        flags = "-cubin", f"-arch={machine.chip}", *_NVCC_FLAGS[build]
        subprocess.run(["nvcc", *flags, source, "-o", path], check=True)
    return str(path)


class _Exchange:
    """Inside the block, each kernel is loaded in every version, and `version` is what launches.

    If `times` is a dictionary, a launch times all versions in turns instead.
    """

    def __init__(self, machine: Machine) -> None:
        self.version, self.times, self.notes, self.refusals = ORIGINAL, None, {}, {}
        self._scratch, self._load, self._versions = machine.scratch, Card.function, {}
        self._patch = patch.object(Card, "function", lambda *given: self._function(*given))

    def __enter__(self) -> "_Exchange":
        self._patch.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._patch.stop()

    def rewritten(self) -> list[str]:
        (versions,) = self._versions.values()
        return [name for name in versions if name != ORIGINAL]

    def _function(self, card: Card, image: bytes, name: str, formats=None):
        images = {ORIGINAL: image} | {x: self._image(image, name, x) for x in PIPELINES}
        self._versions[image] = launches = {}
        for version, each in images.items():
            if version == ORIGINAL or each != image:
                launches[version] = self._load(card, each, name, formats).launch
        function = self._load(card, image, name, formats)
        function.launch = partial(self._launch, card, launches)
        return function

    def _launch(self, card: Card, launches: dict[str, Callable], *given: object) -> None:
        if self.times is None:
            return launches[self.version](*given)

        def batch(launch: Callable) -> None:
            for _ in range(_LAUNCHES):
                launch(*given)

        for _ in range(_ROUNDS):
            for version, launch in launches.items():
                batch(launch)  # So that the card is busy when the first event comes.
                self.times.setdefault(version, []).append(card.time(partial(batch, launch)))
        return None

    def _image(self, image: bytes, name: str, pipeline: str) -> bytes:
        """A timing finds what the check has left."""
        from treadle.sass.containers import Cubin
        from treadle.sass.passes import Config, apply_to_cubin
        from treadle.sass.passes.config import Step
        from treadle.sass.passes.plugins import built_in

        path = self._scratch / f"{sha256(image).hexdigest()}-{name}-{pipeline}"
        if self.times is not None and path.exists():
            return path.read_bytes()
        config = Config(tuple(Step(built_in(each), applies=True) for each in PIPELINES[pipeline]))
        data, (outcome,) = apply_to_cubin(Cubin(image), config, name.__eq__)
        if outcome.is_fault:
            raise RuntimeError(outcome.complaint())
        if outcome.problem:
            reason = outcome.problem.removeprefix(f"{PIPELINES[pipeline][0]}: ")
            self.refusals.setdefault(reason, []).append(pipeline)
        before, after = (Cubin(each).kernel(name).registers for each in (image, data))
        sites = sum(len(finding.sites) for finding in outcome.findings)
        self.notes[pipeline] = f"sites: {sites}; registers: {before} to {after}"
        path.write_bytes(data)
        return data
