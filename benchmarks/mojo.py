"""Times each Python example through Mojo: making its source, its first call, and later calls."""

import argparse
import os
import tempfile
from functools import partial
from importlib import import_module
from statistics import geometric_mean
from time import perf_counter

import treadle
from benchmarks.contestants.with_treadle import prepare
from benchmarks.problems import EXAMPLES, Example
from benchmarks.timing import best_time
from treadle.support.timing import readable


def measure(example: Example, scale: int) -> list[float]:
    kernel = getattr(import_module(f"examples.{example.module}"), example.name)
    printing = best_time(lambda: treadle.generate(kernel, target="mojo").source, 0.3)
    arguments = example.arguments(example.sizes[scale])
    calls = [prepare(example, arguments, target) for target in ("mojo", "cpu")]
    began = perf_counter()
    calls[0]()
    first = perf_counter() - began
    turns = [[*map(partial(best_time, seconds=0.05), calls)] for _ in range(4)]
    return [printing, first, *map(min, zip(*turns, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mojo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE")
    parser.add_argument("--scale", type=int, choices=range(3), default=1, help="small to large")
    options, ratios = parser.parse_args(), []
    titles = "source", "first call", "mojo", "cpu", "mojo/cpu"
    print(" " * 18 + "".join(f"{title:>12}" for title in titles))
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        for name in options.names or EXAMPLES:
            times = measure(EXAMPLES[name], options.scale)
            ratios.append(times[2] / times[3])
            cells = "".join(f"{readable(time * 1e9):>12}" for time in times)
            print(f"{name:18}{cells}{ratios[-1]:12.2f}", flush=True)
    print(f"geometric mean of mojo/cpu: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
