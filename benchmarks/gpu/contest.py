"""An example on the card by each contestant: checked against PyTorch in f64, and timed."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

import example_trials
import numpy as np
import torch

from benchmarks import answers
from benchmarks.contestants import with_inductor, with_torch, with_treadle
from benchmarks.gpu.clock import measure
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.python import BY_HAND, COMPILED, EAGER, MEMORY_BOUND, PROVIDERS, large
from benchmarks.gpu.rows import Row
from benchmarks.problems import EXAMPLES, Example, M, Size
from treadle.support.timing import readable

_PEER_SLACK = 16  # Peers may estimate, sum in f16, or convolve by Winograd's method.
torch.backends.cudnn.allow_tf32 = False  # f32 means f32, as it does by default in products.


def check(machine: Machine, name: str, contestant: str) -> Iterator[Row]:
    example, sizes = EXAMPLES[name], [large(machine, name)]
    if contestant in PROVIDERS:
        awkward = example_trials.middling if machine.is_tiny else example_trials.large
        sizes[:0] = example_trials.small(example), awkward(example)
    for size in sizes:
        _check_at(machine, example, contestant, size)
    if contestant in PROVIDERS:
        size = example_trials.middling(example)
        example_trials.verify_strided(example, machine.target(contestant), size)
    torch.cuda.empty_cache()  # Other jobs share the card.
    note = ", ".join("x".join(map(str, size)) for size in sizes)
    yield Row(f"{name} {contestant}", note=note + ", strided" * (contestant in PROVIDERS))


def _check_at(machine: Machine, example: Example, contestant: str, size: Size) -> None:
    given = arguments(machine, example, size)
    wanted, values = answer(example, given), _copies(given)
    for work in _versions(machine, example, contestant, values):
        for at in example.written:
            values[at].copy_(given[at])
        for found, right in zip(_results(example, values, work()), wanted, strict=True):
            require_close(example, found, right, f"at {size}", contestant not in PROVIDERS)
        _require_inputs_kept(example, values, given)


def time(machine: Machine, name: str, contestants: list[str]) -> Iterator[Row]:
    """Of a contestant's versions, the fastest counts."""
    example, size = EXAMPLES[name], large(machine, name)
    values = arguments(machine, example, size)
    works = {
        (contestant, number): work
        for contestant in contestants
        for number, work in enumerate(_versions(machine, example, contestant, values))
    }
    card, host = measure(machine, works)
    best = [min((key for key in works if key[0] == x), key=card.get) for x in contestants]
    card, host = ({key[0]: times[key] for key in best} for times in (card, host))
    figures = {"example": name, "size": size, "card": card, "host": host}
    cells = [f"{x} {readable(card[x])} (host {readable(host[x])})" for x in contestants]
    if name in MEMORY_BOUND:
        figures["bytes"] = _least_bytes(example, values)
        cells[0] += f" {figures['bytes'] / card[contestants[0]]:.0f} GB/s"
    elif name == "matmul_f16":
        rates = (2e-3 * np.prod(size, dtype=float) / card[x] for x in contestants)
        cells = [f"{cell} {rate:.0f} TFLOP/s" for cell, rate in zip(cells, rates, strict=True)]
    yield Row(f"{name} timed", note=", ".join(cells), figures=figures)


def copy(machine: Machine) -> Iterator[Row]:
    """The faster of the driver's copy and a kernel's, counting bytes read and written."""
    source = torch.rand(1024 if machine.is_tiny else 64 * M, device=machine.tensors)
    target = torch.empty_like(source)
    works = {0: partial(target.copy_, source), 1: partial(torch.neg, source, out=target)}
    moved, card = 2 * source.nbytes, min(measure(machine, works)[0].values())
    yield Row("copy", note=f"{moved / card:.0f} GB/s", figures={"bytes": moved, "card": card})


def arguments(machine: Machine, example: Example, size: Size) -> list:
    values = map(with_torch.tensor, example.arguments(size))
    return [x.to(machine.tensors) if torch.is_tensor(x) else x for x in values]


def answer(example: Example, given: list) -> list[torch.Tensor]:
    if "attention" in example.name and (heads := len(given[0])) > 1:  # Scores take much memory.
        parts = (
            [x[at : at + 1] if torch.is_tensor(x) else x for x in given] for at in range(heads)
        )
        return [torch.cat([answer(example, part)[0].flatten() for part in parts])]
    values = list(map(_widened, given))
    if example.name == "dropout":  # PyTorch draws other numbers.
        x, *rest = values
        return [torch.from_numpy(answers.dropout(x.cpu().numpy(), *rest)).to(x.device)]
    if example.name == "matmul_int8":
        return [values[0].double() @ values[1].double()]
    if example.name == "linear_attention":  # The contestant takes only whole chunks.
        q, k, v, _ = values
        return [(q @ k.mT).tril_() @ v]
    results = _results(example, values, with_torch.prepare(example, values)())
    return [result.double() for result in results]


def require_close(
    example: Example, found: torch.Tensor, wanted: torch.Tensor, where: str, is_peer: bool = False
) -> None:
    """The bound of `Example.check`, on the card. NaN never passes."""
    found = found.double().reshape(wanted.shape)
    if example.random and is_peer:
        shares = [float((each == 0).double().mean()) for each in (found, wanted)]
        np.testing.assert_allclose(*shares, rtol=0.15, err_msg="the share of zeros")
        wanted = wanted.where(found != 0, 0)
        found = found.where(wanted != 0, 0)
    spread = max(float(wanted.norm()) / wanted.numel() ** 0.5, example.typical)
    bound = wanted.abs().add_(spread).mul_(example.tolerance * (_PEER_SLACK if is_peer else 1))
    wrong = ~((found - wanted).abs_() <= bound).flatten()
    if wrong.any():
        at = int(wrong.byte().argmax())
        raise AssertionError(
            f"{where}, {int(wrong.sum())} of {len(wrong)} elements differ; element {at} is "
            f"{float(found.flatten()[at])}, and not {float(wanted.flatten()[at])}"
        )


def _versions(machine: Machine, example: Example, contestant: str, values: list) -> list[Callable]:
    if contestant == BY_HAND:
        by_hand = import_module(f"{__package__}.by_hand")
        return by_hand.fitting(by_hand.versions(example.name, values, machine.chip))
    if contestant in PROVIDERS:
        return [with_treadle.prepare(example, values, machine.target(contestant))]
    return [{EAGER: with_torch, COMPILED: with_inductor}[contestant].prepare(example, values)]


def _results(example: Example, values: list, returned: object) -> list[torch.Tensor]:
    if torch.is_tensor(returned) and not example.updates:
        return [returned]
    return [values[at] for at in example.written]


def _copies(values: list) -> list:
    return [x.clone() if torch.is_tensor(x) else x for x in values]


def _widened(value: object) -> object:
    if torch.is_tensor(value):
        return value.to(torch.float64 if value.is_floating_point() else value.dtype, copy=True)
    return float(np.float32(value)) if isinstance(value, float) else value


def _require_inputs_kept(example: Example, values: list, given: list) -> None:
    written = [at % len(values) for at in example.written]
    for at, (value, original) in enumerate(zip(values, given, strict=True)):
        if torch.is_tensor(value) and at not in written and not torch.equal(value, original):
            raise AssertionError(f"it changed argument {at + 1}")


def _least_bytes(example: Example, values: list) -> int:
    """Each input is read once, a table at each row that is named, and each output written once."""
    total = sum(value.nbytes for value in values if torch.is_tensor(value))
    if example.name == "embedding_bag":
        table, bags, _ = values
        total += bags.numel() * table[0].nbytes - table.nbytes
    return total + example.updates * sum(values[at].nbytes for at in example.written)
