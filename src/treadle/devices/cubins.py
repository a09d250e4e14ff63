"""The kernels of a cubin, a fatbin or a CUDA library, as `treadle.load` gives them."""

from __future__ import annotations

from typing import Any

from treadle.cuda.launching import CubinKernel
from treadle.devices.cuda import Cuda
from treadle.devices.launchable import Launchable
from treadle.devices.names import CUDA, UnknownName
from treadle.sass.containers import open_code
from treadle.sass.containers.chips import runs_on
from treadle.support.errors import Error
from treadle.support.wording import no_such_kernel


class CubinKernels(dict[str, "LoadedKernel"]):
    """Those for `target`, or else for the newest of the file's chips that the card runs."""

    def __init__(self, path: str, device: Cuda, target: str | None = None) -> None:
        self._path, file, card = path, open_code(path), device.card
        usable = [chip for chip in file.chips if runs_on(chip, card.chip)]
        chosen = target.removeprefix("cuda:") if target else next(reversed(usable), None)
        if chosen is None and file.chips:
            found = ", ".join(file.chips)
            raise Error(f"{path}: error: the card is an {card.chip}, and the code is for {found}")
        for module in file.select(chosen).modules:
            for code in file.cubin(module).kernels:
                if code.is_entry:
                    self.setdefault(code.name, LoadedKernel(CubinKernel(code, card)))

    def __missing__(self, name: str) -> LoadedKernel:
        raise UnknownName(no_such_kernel(self._path, name, self))


class LoadedKernel(Launchable):
    def __init__(self, kernel: CubinKernel) -> None:
        self._kernel = kernel
        self.name, self.signature, self.device = kernel.name, kernel.signature, CUDA
        self.required_block, self.most_items = kernel.required_block, kernel.most_threads

    def run(self, arguments: tuple[Any, ...], grid: Any, block: Any, shared: int) -> None:
        self._kernel.run(arguments, grid, block, shared)
