"""A kernel from an artifact and its launch description. No provider's package is needed."""

from __future__ import annotations

from functools import cache, partial

from treadle.devices.names import UnknownName
from treadle.intent.gpu.ops import Variant
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.compiled import Callee
from treadle.intent.providers import DESCRIPTION
from treadle.intent.providers.launching import description
from treadle.intent.providers.launching.calling import OnGpus
from treadle.intent.providers.launching.calls import Call, Executable, Loaded, plan_arguments
from treadle.intent.providers.launching.gpus import Gpu, gpu_named
from treadle.intent.providers.launching.variants import unmet
from treadle.support.errors import Error
from treadle.support.files import read_bytes


class Deployed(dict[str, Callee]):
    """`device` runs calls on the host's arrays. By default it is the card, or the emulator."""

    def __init__(self, path: str, device: str | None) -> None:
        self._path = path
        target, signature, executable = description.read(path + DESCRIPTION, read_bytes(path))
        runner = _Runner(path, signature, target.partition(":")[2], executable, device)
        self[signature.name] = Callee(signature, runner)

    def __missing__(self, name: str) -> Callee:
        raise UnknownName(f"{self._path}: error: no kernel is named {name!r}; it has {min(self)}")


class _Runner(OnGpus):
    def __init__(
        self, path: str, signature: Signature, chip: str, executable: Executable, device: str | None
    ) -> None:
        super().__init__(signature, chip)
        self._path, self._executable = path, executable
        self._loaded = cache(partial(Loaded, executable))
        if device is not None:
            self.for_host = cache(gpu_named(device, chip))

    def call_for(self, bound: Bound, device: Gpu) -> Call:
        program, plan, alignment, _ = self._executable
        variant = Variant(*(program[name] for name in Variant._fields))
        for need in unmet(self.signature, bound, variant, alignment):
            raise Error(f"{self._path}: error: it is compiled for {need}")
        if (shape := plan(plan_arguments(bound))) is None:
            sizes = zip(self.signature.dimensions, bound.dimensions, strict=True)
            raise Error(
                f"{self._path}: error: it is compiled for a --shape of another size class than "
                + ", ".join(f"{name}={size}" for name, size in sizes)
            )
        return Call(self._loaded(device), bound, shape)
