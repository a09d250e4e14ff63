"""Compares a target with `reference` on random Python kernels, and shrinks those that differ.

python tests/python_trials.py FIRST LAST [--target cpu:x86-64-v3] [--quick]
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import traceback
from math import prod
from typing import NamedTuple

import numpy as np
from python_expressions import DATA, DIMENSIONS, EXACT
from python_kernels import Generator
from python_sources import defined
from targets import compiled_for

import treadle
from treadle.intent.interface.binding import numpy_dtype

MARGIN = 40  # Elements on each side of an array, which no kernel may change.
PATIENCE = 60  # Seconds.


class Case(NamedTuple):
    """`cut` and `sizes` are as for `Generator`. Without `strided`, arrays are row-major."""

    seed: int
    cut: frozenset = frozenset()
    sizes: tuple | None = None
    strided: bool = True


class Fault(NamedTuple):
    kind: str
    text: str
    sizes: dict | None = None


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
            memory = memories[name] = numbers(parameter, size + 2 * MARGIN, rng)
            if access and may_share:
                shareable.setdefault(dtype, []).append(memory)
        array = memory[start : start + size].reshape(padded).transpose(np.argsort(order))
        ends = zip(shape, steps, strict=True)
        array = array[(*(slice(n * abs(step)) for n, step in ends), ...)]
        array = array[(*(slice(None, None, step) for step in steps), ...)]
        scalar = float(memory[0]) if dtype in EXACT else memory[0].item()
        values.append(array if access else scalar)
    return values, memories


def numbers(parameter, count, rng):
    dtype, draw = numpy_dtype(parameter), np.random.default_rng(rng.getrandbits(32))
    if dtype.kind in "iu" and rng.random() < 0.3:
        return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, True)
    if dtype.kind == "b":
        return draw.random(count) < rng.choice([0.05, 0.5, 0.5, 0.95])
    return draw.integers(0 if dtype.kind == "u" else -DATA, DATA + 1, count).astype(dtype)


def difference(case, target="cpu"):
    """The first way in which the target differs from `reference`, if any."""
    generator = Generator(case.seed, case.cut)
    kernel = defined(generator.source())
    reference, other = (compiled_for(kernel, each) for each in ("reference", target))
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
            if len(wrong := np.flatnonzero(wanted[name] != found[name])):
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


def _attempt(case, target, answer):
    try:
        answer.send(difference(case, target))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}"
        text = str(error) if isinstance(error, treadle.Error) else traceback.format_exc(-4)
        answer.send(Fault(kind, text))


def isolated(case, target):
    """As `difference`, in a process that may raise, crash or hang."""
    answers, answer = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(
        target=_attempt, args=(case, target, answer)
    )
    child.start()
    answer.close()
    try:
        return answers.recv() if answers.poll(PATIENCE) else Fault("a hang", "")
    except EOFError:
        return Fault("a crash", "")
    finally:
        child.kill()
        child.join()


def shrunk(case, fault, target):
    """A case with as much cut from it as leaves the same kind of fault."""

    def keep(smaller):
        nonlocal case, fault
        found = isolated(smaller, target)
        if same := found is not None and found.kind == fault.kind:
            case, fault = smaller, found
        return same

    any(
        keep(case._replace(sizes=(each,)))
        for each in filter(None, [fault.sizes, *Generator(case.seed).sizes])
    )
    keep(case._replace(strided=False))
    tried = set()
    while paths := [path for path in Generator(case.seed, case.cut).paths if path not in tried]:
        tried.add(path := min(paths, key=len))
        smaller = case._replace(cut=case.cut | {path})
        if len(Generator(*smaller[:2]).source()) < len(Generator(*case[:2]).source()):
            keep(smaller)
    for name in DIMENSIONS if case.sizes else ():
        less = [n for n in (1, 2, 3, 17) if n < case.sizes[0][name]]
        any(keep(case._replace(sizes=(case.sizes[0] | {name: n},))) for n in less)
    return case, fault


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--quick", action="store_true", help="list the faults without shrinking")
    options, faults = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        difference(Case(0, frozenset([(0,)])), options.target)  # Children inherit the imports.
        for seed in range(options.first, options.last + 1):
            case = Case(seed)
            if (fault := isolated(case, options.target)) is None:
                continue
            faults += 1
            print(f"seed {seed}: {fault.kind}", flush=True)
            if not options.quick and fault.kind != "a hang":
                case, fault = shrunk(case, fault, options.target)
                print(fault.text, case.sizes, Generator(*case[:2]).source(), sep="\n", flush=True)
    print(f"{faults} of {options.last + 1 - options.first} kernels differ")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
