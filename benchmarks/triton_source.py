"""The CPU time to print each example as Triton and cuTile, and the host's share of a GPU call.

The second needs PyTorch, Triton, cuda-bindings and a C compiler. It calls the tests' stand-in for
NVIDIA's driver, whose launch does nothing, so the driver's own time is not in it.
"""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from time import process_time
from timeit import repeat
from unittest import mock

import treadle
from benchmarks.problems import EXAMPLES


def best(work, number: int) -> float:
    return min(repeat(work, timer=process_time, number=number, repeat=7)) / number


def source_of(kernel, target: str) -> str:
    return treadle.generate(kernel, target=target).source


def sources() -> None:
    targets = "triton:sm_90", "cutile:sm_90"
    print(" " * 24 + "".join(f"{target:>21}" for target in targets))
    for name, example in EXAMPLES.items():
        kernel = getattr(import_module(f"examples.{example.module}"), name)
        printers = [partial(source_of, kernel, target) for target in targets]
        cells = (f"{best(x, 1) * 1e3:6.1f} ms{len(x().splitlines()):6} lines" for x in printers)
        print(f"{name:24}{''.join(cells)}")


def calls() -> None:
    import torch

    from examples.pointwise import axpy

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from cuda_stand_in import StandIn

    class OnCard(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda = True

        def get_device(self):
            return 0

    x, y = (torch.ones(4096).as_subclass(OnCard) for _ in range(2))
    with StandIn(), mock.patch.object(torch._C, "_cuda_getCurrentRawStream", abs, create=True):
        print(f"{'a call of axpy':24}{best(partial(axpy, 2.0, x, y), 5000) * 1e6:6.1f} us")


if __name__ == "__main__":
    sources()
    calls()
