"""Compares a target with `reference` on random Python kernels, and shrinks those that differ."""

import random
from math import prod
from typing import NamedTuple

import numpy as np
from isolation import Fault
from python_edges import EdgeGenerator
from python_expressions import DIMENSIONS, EXACT
from python_kernels import Generator
from python_sources import defined
from targets import compiled_for

import treadle

MARGIN = 40  # Elements on each side of an array, which no kernel may change.


class Case(NamedTuple):
    """`cut` and `sizes` are as for `Generator`. Without `strided`, arrays are row-major."""

    seed: int
    cut: frozenset = frozenset()
    sizes: tuple | None = None
    strided: bool = True
    edges: bool = False

    def generator(self):
        return (EdgeGenerator if self.edges else Generator)(self.seed, self.cut)


def arguments(generator, sizes, strided, overlapping):
    """The arguments of a call, and the memory behind them by name. Equal for equal inputs."""
    values = [np.broadcast_to(np.uint8(0), [sizes[name] for name in DIMENSIONS])]
    memories, shareable = {}, {}
    for number, parameter in enumerate(generator.parameters):
        name, access, dtype, shape, may_share = parameter
        rng = random.Random(f"{generator.seed} {number}")
        shape = [eval(extent, {}, sizes) for extent in shape]
        order, steps = list(range(len(shape))), [1] * len(shape)
        if strided and rng.random() < 0.3:
            rng.shuffle(order)
            steps = [rng.choice([1, 1, 1, 2, -1]) for _ in shape]
        padded = [shape[axis] * abs(steps[axis]) for axis in order]
        if strided and padded and rng.random() < 0.2:
            padded[-1] += 3
        start, size = MARGIN, prod(padded)
        hosts = [host for host in shareable.get(dtype, []) if len(host) >= size + 2 * MARGIN]
        if overlapping and access and may_share and hosts and rng.random() < 0.7:
            memory, start = min(hosts, key=len), MARGIN + rng.choice([0, 0, 1, -1, 17])
        else:
            memory = memories[name] = generator.numbers(parameter, size + 2 * MARGIN, rng)
            if access and may_share:
                shareable.setdefault(dtype, []).append(memory)
        array = memory[start : start + size].reshape(padded).transpose(np.argsort(order))
        ends = zip(shape, steps, strict=True)
        array = array[(*(slice(n * abs(step)) for n, step in ends), ...)]
        array = array[(*(slice(None, None, step) for step in steps), ...)]
        scalar = float(memory[0]) if dtype in EXACT else memory[0].item()
        values.append(array if access else scalar)
    return values, memories


def unequal(wanted, found, signed):
    """Where two arrays differ. One NaN is as good as another."""
    wrong = (wanted != found) & ((wanted == wanted) | (found == found))
    if signed and wanted.dtype.kind not in "iub":
        wrong |= (wanted == 0) & (np.signbit(wanted) != np.signbit(found))
    return np.flatnonzero(wrong)


def difference(case, target="cpu"):
    """The first way in which the target differs from `reference`, if any."""
    generator = case.generator()
    kernel = defined(generator.source())
    reference, other = (compiled_for(kernel, each) for each in ("reference", target))
    # Colliding sums may give either zero.
    signed = {each.name for each in generator.parameters if case.edges and each.shareable}
    for sizes in case.sizes or generator.sizes:
        call = generator, sizes, case.strided, generator.overlapping
        values, wanted = arguments(*call)
        try:
            reference(*values)
        except treadle.Error as error:
            if generator.overlapping and "RUN/010" in str(error):
                continue  # The overlap made a race of it.
            raise
        values, found = arguments(*call)
        other(*values)
        for name in wanted:
            if len(wrong := unequal(wanted[name], found[name], name in signed)):
                text = (
                    f"{len(wrong)} elements differ in the memory of {name}; at {wrong[0] - MARGIN} "
                )
                text += (
                    f"reference has {wanted[name][wrong[0]]} and {target} {found[name][wrong[0]]}"
                )
                arrays = zip(generator.parameters, values[1:], strict=True)
                layouts = {p.name: (x.shape, x.strides) for p, x in arrays if p.access}
                text += f"\nshapes and strides: {layouts}" * case.strided
                return Fault("a wrong result", text + "\narguments may overlap" * call[3], sizes)
    return None


def shrunk(case, fault, attempt):
    """A case with as much cut from it as leaves the same kind of fault."""

    def keep(smaller):
        nonlocal case, fault
        found = attempt(smaller)
        if same := found is not None and found.kind == fault.kind:
            case, fault = smaller, found
        return same

    any(
        keep(case._replace(sizes=(each,)))
        for each in filter(None, [fault.sizes, *case.generator().sizes])
    )
    keep(case._replace(strided=False))
    tried = set()
    while paths := [path for path in case.generator().paths if path not in tried]:
        tried.add(path := min(paths, key=len))
        smaller = case._replace(cut=case.cut | {path})
        if len(smaller.generator().source()) < len(case.generator().source()):
            keep(smaller)
    for name in DIMENSIONS if case.sizes else ():
        less = [n for n in (1, 2, 3, 17) if n < case.sizes[0][name]]
        any(keep(case._replace(sizes=(case.sizes[0] | {name: n},))) for n in less)
    return case, fault
