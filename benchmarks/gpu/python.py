"""The Python examples: their sizes on a card, their jobs, and the three targets."""

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.gpu.jobs import Job
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.rows import MET, MISSED, SKIPPED, Row
from benchmarks.problems import EXAMPLES, K, M, Size

PROVIDERS = "triton", "cutile"
EAGER, COMPILED, BY_HAND = PEERS = "torch", "torch.compile", "by-hand"
WRITTEN_BY_HAND = (
    *("axpy", "swiglu", "gelu", "softmax", "layer_norm", "rms_norm"),
    *("matmul_f16", "causal_attention_f16"),
)
_ROWS = 16 * K, 4 * K
# Each moves several times the bytes of an H100's L2 cache.
MEMORY_BOUND = {
    **dict.fromkeys(["axpy", "gelu", "dropout"], (64 * M,)),
    **dict.fromkeys(["softmax", "layer_norm", "rms_norm", "cumsum", "matvec"], _ROWS),
    **dict.fromkeys(["transpose", "stencil"], (8 * K, 8 * K)),
    "swiglu": (8 * K, 4 * K),
    "rope": (16 * K, 32, 64),
    "adamw": (16 * M,),
    "cross_entropy": (2 * K, 32000),
    "embedding_bag": (M, 128, 16 * K, 32),
    "csr_spmv": (512 * K, 48),
    "histogram": (256 * M,),
}
# Each has enough tiles to fill an H100. The slowest to compile come first.
LARGE = {
    "causal_attention_f16": (64, 2 * K, 128),
    **dict.fromkeys(["flash_attention", "causal_attention", "linear_attention"], (128, K, 64)),
    "convolution": (32, 64, 128, 56, 56, 3),
    **dict.fromkeys(["matmul_f16", "matmul_bf16", "matmul_int8"], (4 * K,) * 3),
    **dict.fromkeys(["matmul", "matmul_bias_relu", "matmul_rms_norm"], (4 * K, K, 4 * K)),
    "matmul_batched": (64, 512, 256, 512),
    **MEMORY_BOUND,
}


def large(machine: Machine, name: str) -> Size:
    return EXAMPLES[name].sizes[0] if machine.is_tiny else LARGE[name]


def checks(machine: Machine) -> Iterator[Job | Row]:
    providers = ["triton"]
    if not machine.is_nvidia:
        yield Row("cutile", SKIPPED, "needs an NVIDIA card")
    elif find_spec("cuda") and find_spec("cuda.tile"):
        providers.append("cutile")
    else:
        yield Row("cutile", SKIPPED, "needs cuda-tile")
    for name in sorted(EXAMPLES, key=list(LARGE).index):
        for contestant in *providers, EAGER, COMPILED, *[BY_HAND] * (name in WRITTEN_BY_HAND):
            yield Job(f"{name} {contestant}", "contest:check", (name, contestant))
    for provider in providers:
        for call in "stream", "graph", "tuned", "deployed", "bad_index":
            yield Job(f"call {call} {provider}", "calls:check", (call, provider))

    from pitfalls import PITFALLS

    for provider in providers:
        for name in PITFALLS:
            yield Job(f"pitfall {name} {provider}", "calls:pitfall", (name, provider))


def timings(machine: Machine, passed: set[str]) -> Iterator[Job]:
    """Only what has given right answers is timed."""
    right = {name: [x for x in PROVIDERS + PEERS if f"{name} {x}" in passed] for name in EXAMPLES}
    if any(right.values()):
        yield Job("copy", "contest:copy", seconds=60)
    for name in filter(right.get, right):
        yield Job(f"{name} timed", "contest:time", (name, right[name]), seconds=60)


def verdicts(rows: list[Row]) -> Iterator[Row]:
    """Of Treadle's untuned code through Triton. An example that has no figure misses."""
    timed = {row.figures["example"]: row.figures for row in rows if "example" in row.figures}
    if not timed:
        return
    copy = next((row.figures for row in rows if row.name == "copy"), {})

    def speed(name: str, peer: str) -> float | None:
        times = timed.get(name, {}).get("card", {})
        return times[peer] / times["triton"] if {peer, "triton"} <= set(times) else None

    def share_of_copy(name: str) -> float | None:
        if "bytes" not in copy or "triton" not in timed.get(name, {}).get("card", {}):
            return None
        return timed[name]["bytes"] / timed[name]["card"]["triton"] * copy["card"] / copy["bytes"]

    shares = {name: share_of_copy(name) for name in MEMORY_BOUND}
    yield _verdict("memory-bound at 90% of a copy's bandwidth", shares, 0.9)
    yield _verdict("f16 matmul at 90% of cuBLAS", {"matmul_f16": speed("matmul_f16", EAGER)}, 0.9)
    yield _verdict("none slower than torch.compile", {x: speed(x, COMPILED) for x in EXAMPLES}, 1)


def _verdict(target: str, ratios: dict[str, float | None], least: float) -> Row:
    known = sorted((ratio, name) for name, ratio in ratios.items() if ratio is not None)
    reached = sum(ratio >= least for ratio, _ in known)
    note = f"{reached} of {len(ratios)}"
    if untimed := len(ratios) - len(known):
        note += f", {untimed} not timed"
    lowest = known[: max(len(known) - reached, 1)]
    note += "".join(f"; {name} {ratio:.1%}" for ratio, name in lowest)
    return Row(target, MET if reached == len(ratios) else MISSED, note, {"ratios": ratios})
