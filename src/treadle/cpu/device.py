"""Compiles a Loom kernel for this machine, or finds it in the cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from treadle.codegen.target import host_target
from treadle.cpu.lower import Size, constant_size, lower, spans_of
from treadle.cpu.runtime.loader import load
from treadle.loom.kernel import Kernel
from treadle.loom.text import op_to_text


def compile_kernel(kernel: Kernel) -> Callable[..., None]:
    """A callable that takes the workload and then the launch arguments."""
    spans = spans_of(kernel)
    origins = {span: at for at, span in enumerate(spans)}
    names = [value.name for value in (*kernel.host.args, *kernel.body.args)]
    identity = (kernel.name, kernel.subgroup_size, kernel.chip, names, op_to_text(kernel.op))
    key = repr((identity, [origins[op.span] for op in kernel.op.walk()]))

    @cache
    def variant(size: Size) -> Callable[..., None]:
        return load(f"{size}{key}", lambda: lower(kernel, host_target(), size), spans)

    if size := constant_size(kernel):
        return variant(size)

    @lru_cache(maxsize=1024, typed=True)
    def for_workload(*workload: Any) -> Callable[..., None]:
        from treadle.loom.reference import launch_config

        return variant(launch_config(kernel, workload)[1])

    return lambda *values, **named: for_workload(*values[: len(kernel.host.args)])(*values, **named)
