"""The kernels of a cubin, a fatbin or a CUDA library, as `treadle.load` gives them."""

from __future__ import annotations

from typing import Any

from treadle.cuda.launching import CubinKernel
from treadle.devices.cuda import Cuda
from treadle.devices.launchable import Launchable
from treadle.devices.names import CUDA, UnknownName
from treadle.sass.containers import open_code
from treadle.support.errors import Error
from treadle.support.wording import no_such_kernel


class CubinKernels(dict[str, "LoadedKernel"]):
    """Those for `target`, or else for the newest of the file's chips that the card runs."""

    def __init__(self, path: str, device: Cuda, target: str | None = None) -> None:
        self._path, file, card = path, open_code(path), device.card
        usable = [chip for chip in file.chips if _runs(chip, card.chip)]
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


def _runs(built: str, card: str) -> bool:
    """Code runs on later chips of its major version, unless its name ends in `a`."""
    wanted, present = (int(chip[3:].rstrip("af")) for chip in (built, card))
    return wanted == present if built[-1] == "a" else present // 10 * 10 <= wanted <= present
