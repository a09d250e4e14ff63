"""The pitfalls, and the ways of calling a kernel that only a real driver can prove."""

from collections.abc import Iterator

import torch
from example_trials import kernel_of_example

import treadle
from benchmarks.gpu.contest import answer, arguments, require_close
from benchmarks.gpu.loom import run_treadle
from benchmarks.gpu.machine import ROOT, Machine
from benchmarks.gpu.rows import Row
from benchmarks.problems import EXAMPLES

_SOFTMAX, _SIZE = EXAMPLES["softmax"], (7, 100)
_DELAY = 50_000_000  # Cycles, which outlast a call's work on the host.


def pitfall(machine: Machine, name: str, provider: str) -> Iterator[Row]:
    from pitfalls import try_pitfall

    try_pitfall(name, machine.target(provider))
    yield Row(f"pitfall {name} {provider}")


def check(machine: Machine, call: str, provider: str) -> Iterator[Row]:
    x, p = values = arguments(machine, _SOFTMAX, _SIZE)
    globals()[f"_{call}"](machine, provider, x, p)
    require_close(_SOFTMAX, p, *answer(_SOFTMAX, values), "in softmax")
    yield Row(f"call {call} {provider}")


def _softmax(machine: Machine, provider: str, **options: object):
    return treadle.compile(kernel_of_example(_SOFTMAX), target=machine.target(provider), **options)


def _stream(machine: Machine, provider: str, x: torch.Tensor, p: torch.Tensor) -> None:
    """On any other stream, the kernel would run before its input has changed."""
    kernel = _softmax(machine, provider)
    kernel(x.neg_(), p)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(_DELAY)
        kernel(x.neg_(), p)
    torch.cuda.synchronize()


def _graph(machine: Machine, provider: str, x: torch.Tensor, p: torch.Tensor) -> None:
    kernel, graph = _softmax(machine, provider), torch.cuda.CUDAGraph()
    kernel(x, p)
    with torch.cuda.graph(graph):
        kernel(x, p)
    x.neg_()
    graph.replay()


def _tuned(machine: Machine, provider: str, x: torch.Tensor, p: torch.Tensor) -> None:
    p.copy_(_softmax(machine, provider, tune=True).run(x))


def _deployed(machine: Machine, provider: str, x: torch.Tensor, p: torch.Tensor) -> None:
    _, _, chip = machine.target(provider).partition(":")
    chip = chip or machine.chip
    path = str(machine.scratch / f"{provider}.{'cubin' if chip.startswith('sm_') else 'hsaco'}")
    source = f"{ROOT}/examples/rows.py:softmax"
    run_treadle("compile", source, f"--target={provider}:{chip}", "-o", path)
    treadle.load(path)["softmax"](x, p)


def _bad_index(machine: Machine, provider: str, x: torch.Tensor, p: torch.Tensor) -> None:
    """It is an error, after which the card still works."""
    example = EXAMPLES["cross_entropy"]
    logits, labels, loss = arguments(machine, example, _SIZE)
    labels[3] = 1 << 24
    kernel = treadle.compile(kernel_of_example(example), target=machine.target(provider))
    try:
        kernel(logits, labels, loss)
    except treadle.Error as error:
        if "bounds" not in str(error):
            raise
    else:
        raise AssertionError("a label out of bounds raised no error")
    _softmax(machine, provider)(x, p)
