"""Command programs on any device: a schedule's launches, one after another, on bound arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treadle.devices.names import Remote
from treadle.ir.core import Op
from treadle.loom.arguments import Parameter, bind, scalar
from treadle.loom.reference.watch import Watch
from treadle.loom.schedule import (
    Binding,
    Command,
    Place,
    Root,
    Schedule,
    Transient,
    Weight,
    Window,
    pack_transients,
)
from treadle.loom.specialize.programs import plan_program
from treadle.loom.types import Scalar
from treadle.support.errors import Error, SourceError
from treadle.support.wording import counted

if TYPE_CHECKING:
    from treadle.devices.library import Library

Bytes: TypeAlias = NDArray[np.uint8]
_COUNTS = Parameter("counts", None)  # What an indirect dispatch has before its arguments.


class Program:
    """A command program, or a function that launches. It is planned once for given numbers."""

    def __init__(self, library: Library, op: Op) -> None:
        self.library = library
        self.name: str = op["symbol"]
        self.args = op.regions[0].entry.args
        self._scalars = [at for at, arg in enumerate(self.args) if isinstance(arg.type, Scalar)]
        self._schedule = lru_cache(64)(self._plan)
        self._prepared = lru_cache(64)(lambda *key: Prepared(self, self._schedule(*key)))

    def __call__(self, *values: Any) -> tuple[int | float, ...]:
        return self.prepare(values).run(values)

    def prepare(self, values: Sequence[Any]) -> Prepared:
        """Plans for a call with these arguments, and compiles every kernel that it launches."""
        if len(values) != len(self.args):
            names = ", ".join(str(arg.name) for arg in self.args)
            wanted = counted(len(self.args), "argument")
            raise Error(f"error: {self.name} takes {wanted} ({names}), but got {len(values)}")
        return self._prepared(*self._key([values[at] for at in self._scalars]))

    def weights(self, numbers: Sequence[Any]) -> dict[str, dict[str, slice]]:
        """For each argument that has weights, the bytes that each takes in one flat array."""
        found: dict[str, dict[str, slice]] = {}
        for each in self._schedule(*self._key(numbers)).weights:
            table = found.setdefault(str(self.args[each.position].name), {})
            table[each.name] = slice(each.offset, each.offset + each.size)
        return found

    def _key(self, numbers: Sequence[Any]) -> list[int | str]:
        """A float goes as its spelling, since -0.0 equals 0.0."""
        args = (self.args[at] for at in self._scalars)
        checked = (scalar(str(a.name), a.type, n) for a, n in zip(args, numbers, strict=True))
        return [each.hex() if isinstance(each, float) else each for each in checked]

    def _plan(self, *key: int | str) -> Schedule:
        numbers = [float.fromhex(each) if isinstance(each, str) else each for each in key]
        library = self.library
        return plan_program(library.module, self.name, numbers, library.config, library.chip)


class Prepared:
    """A schedule with its kernels compiled and its transients laid out in one slab."""

    def __init__(self, program: Program, schedule: Schedule) -> None:
        self.program = program
        self.schedule = schedule
        self.entries = [self._compile(command) for command in schedule.commands]
        self.offsets, self.slab_size = pack_transients(schedule.commands)
        self._alignment = max((each.alignment for each in self.offsets), default=1)
        self._uses: dict[Root, list[Parameter]] = {}
        for command in schedule.commands:
            parameters = [_COUNTS, *program.library.parameters(command.op["callee"])]
            for each, parameter in zip(command.arguments[::-1], parameters[::-1], strict=False):
                if isinstance(each, Window):
                    self._uses.setdefault(each.root, []).append(parameter)
        self._signature = lru_cache(16)(self._sign)
        device = program.library.device
        self._remote = device if isinstance(device, Remote) else None
        self._idle: list[Bytes] = []  # Slabs that no call is using.

    def run(
        self, values: Sequence[Any], watch: Watch | None = None, place: Place = ()
    ) -> tuple[int | float, ...]:
        """Checks the arguments, then launches. `watch` and `place` are a surrounding case's."""
        if watch is None and self.program.library.device.name == "reference":
            watch = Watch()
        named = tuple(at for at, value in enumerate(values) if isinstance(value, Mapping))
        roots, parameters = self._signature(named)
        given = [self._given(root, values) for root in roots]
        if self._remote:

            def work(bound: list[Any], slab: Any) -> None:
                self._launch_all(self._memory(dict(zip(roots, bound, strict=True)), slab))

            scratch = self.slab_size, self._alignment
            self._remote.run_placed(self.program.name, parameters, given, scratch, work)
            return self.schedule.results
        with bind(self.program.name, parameters, given) as bound:
            arrays = dict(zip(roots, bound, strict=True))
            if watch is None:
                self._run(arrays)
            else:
                self._run_watched(self._memory(arrays, self._slab()), watch, place)
        return self.schedule.results

    def launches(
        self, values: Sequence[Any], slab: Bytes
    ) -> Iterator[tuple[Op, Callable[..., None], list[Any]]]:
        """Each launch's op, entry and arguments, for buffers that are flat bytes already."""
        memory = self._memory({Binding(at): value for at, value in enumerate(values)}, slab)
        for command, entry in zip(self.schedule.commands, self.entries, strict=True):
            yield command.op, entry, _arguments(command, memory)

    def _run(self, arrays: dict[Root, Bytes]) -> None:
        try:
            slab = self._idle.pop()
        except IndexError:
            slab = self._slab()
        self._launch_all(self._memory(arrays, slab))
        self._idle.append(slab)

    def _launch_all(self, memory: dict[Root, Bytes]) -> None:
        for command, entry in zip(self.schedule.commands, self.entries, strict=True):
            try:
                entry(*_arguments(command, memory))
            except Error as error:
                raise _blamed(error, command) from None

    def _run_watched(self, memory: dict[Root, Bytes], watch: Watch, outside: Place) -> None:
        unused: set[Root] = set(self.offsets)
        run = object()  # The groups of two runs are not the same groups.
        for command, entry in zip(self.schedule.commands, self.entries, strict=True):
            for each in command.arguments:
                if isinstance(each, Window) and each.root in unused:
                    unused.remove(each.root)
                    watch.renew(memory[each.root])
            inside = tuple(((run, group), member) for group, member in command.place)
            try:
                with watch.launch(command.op, outside + inside):
                    entry(*_arguments(command, memory))
            except Error as error:
                raise _blamed(error, command) from None

    def _memory(self, bound: dict[Root, Bytes], slab: Bytes) -> dict[Root, Bytes]:
        """The bytes of every root, from those of each binding or of each of its weights."""
        for weight in reversed(self.schedule.weights):
            argument = self.program.args[weight.position].name
            if weight not in bound:
                whole, end = bound[Binding(weight.position)], weight.offset + weight.size
                if len(whole) < end:
                    raise Error(
                        f"error: argument '{argument}' has {len(whole)} bytes, but the weights "
                        f"that {self.program.name} finds in it end at byte {end}"
                    )
                bound[weight] = whole[weight.offset : end]
            elif len(bound[weight]) != weight.size:
                raise Error(
                    f"error: the weight '{weight.name}' in argument '{argument}' must have "
                    f"{weight.size} bytes, but has {len(bound[weight])}"
                )
        for transient, start in self.offsets.items():
            bound[transient] = slab[start : start + transient.size]
        return bound

    def _slab(self) -> Bytes:
        try:
            slab = np.zeros(self.slab_size + self._alignment, np.uint8)
        except (MemoryError, ValueError):
            need = f"{self.slab_size:,} bytes for its buffer.alloca ops"
            raise Error(f"error: {self.program.name} cannot allocate {need}") from None
        return slab[-slab.ctypes.data % self._alignment :]

    def _compile(self, command: Command) -> Callable[..., None]:
        library, callee = self.program.library, command.op["callee"]
        try:
            if command.op.name == "kernel.launch":
                return library.launcher(callee)
            entry = library.dispatcher(callee, command.workgroup_size)
        except Error as error:
            raise _blamed(error, command) from None
        return partial(_indirect, entry) if command.is_indirect else entry

    def _sign(self, named: tuple[int, ...]) -> tuple[list[Root], list[Parameter]]:
        """What a call binds, if the arguments at these positions are mappings of weights."""
        found: dict[Root, Parameter] = {}
        for at, arg in enumerate(self.program.args):
            weights = [each for each in self.schedule.weights if each.position == at]
            if at in named and not isinstance(arg.type, Scalar):
                if Binding(at) in self._uses:
                    raise Error(
                        f"error: argument '{arg.name}' must be an array, not a mapping, as "
                        f"{self.program.name} does not use it for named weights alone"
                    )
                for each in weights:
                    found[each] = self._joined(f"{arg.name}[{each.name}]", [each])
            elif not isinstance(arg.type, Scalar):
                found[Binding(at)] = self._joined(str(arg.name), [Binding(at), *weights])
        return list(found), list(found.values())

    def _joined(self, name: str, roots: Sequence[Root]) -> Parameter:
        uses = [use for root in roots for use in self._uses.get(root, ())]
        elements = [element for use in uses for element in use.elements]
        elements += [root.element for root in roots if isinstance(root, Weight)]
        return Parameter(name, None, any(use.written for use in uses), (*dict.fromkeys(elements),))

    def _given(self, root: Root, values: Sequence[Any]) -> Any:
        assert not isinstance(root, Transient)
        value = values[root.position]
        if isinstance(root, Binding):
            return value
        if root.name not in value:
            raise Error(
                f"error: argument '{self.program.args[root.position].name}' has no weight "
                f"'{root.name}', of {root.size} bytes, which {self.program.name} needs"
            )
        return value[root.name]


def _arguments(command: Command, memory: Mapping[Root, Bytes]) -> list[Any]:
    return [
        memory[each.root][each.start : each.stop] if isinstance(each, Window) else each
        for each in command.arguments
    ]


def _indirect(entry: Callable[..., None], counts: Bytes, *arguments: Any) -> None:
    """Reads the workgroup counts only now, since an earlier launch may have written them."""
    if len(counts) < 12:
        raise Error(f"the workgroup counts take 12 bytes, but their buffer has {len(counts)} left")
    entry(*counts.view(np.uint32).tolist(), *arguments)


def _blamed(error: Error, command: Command) -> SourceError:
    """The error, with the way from the program to the launch that met it."""
    op = command.op
    if not isinstance(error, SourceError):
        error = SourceError("COMMAND/005", str(error).removeprefix("error: "), op.span)
    way = [each for each in (op, *command.callers[::-1]) if each.span != error.span]
    error.notes = [*error.notes, *((f"@{x['callee']} is launched here", x.span) for x in way)]
    return error
