"""How a kernel in machine code is called, on any make of GPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from treadle.support.errors import Error


class Launchable(ABC):
    name: str
    signature: str
    device: str
    required_block: Sequence[int] | None
    most_items: int

    @abstractmethod
    def run(self, arguments: tuple[Any, ...], grid: Any, block: Any, shared: int) -> None: ...

    def launch(
        self, *arguments: Any, grid: Any = None, block: Any = None, shared: int = 0, **named: Any
    ) -> None:
        """Run `grid` workgroups of `block` work-items, each with `shared` more bytes of its own."""
        if named:
            raise Error(
                f"error: {self.name} takes its arguments by position, then grid=, block= and "
                f"shared=, but got {min(named)}="
            )
        if block is None:
            block = self.required_block
        if grid is None or block is None:
            raise self._usage()
        self.run(arguments, grid, block, shared)

    def __call__(self, *arguments: Any, **named: Any) -> None:
        raise self._usage()

    def __getitem__(self, workload: Any) -> None:
        raise self._usage()

    def __repr__(self) -> str:
        return f"<{self.name}({self.signature}) on {self.device}>"

    def _usage(self) -> Error:
        return Error(
            f"error: {self.name} is machine code, which does not know its launch shape; "
            "call .launch(..., grid=(4, 1, 1), block=(256, 1, 1))"
        )
