"""What becomes of an image that the program loads: it is captured, and perhaps rewritten."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from treadle.sass.containers import CodeFile, Cubin, Kernel, Module
from treadle.sass.containers.chips import chips_meant
from treadle.sass.dialect import Function
from treadle.sass.intercept.captures import Captures
from treadle.sass.isa import has_table
from treadle.sass.lifting import fingerprint
from treadle.sass.passes import Config, apply_to_cubin, replace_kernels
from treadle.sass.patch import loaded_on, replace_cubins
from treadle.support.elf import printable
from treadle.support.errors import Error


class Loaded(NamedTuple):
    """`stems` has the files of each captured kernel, and `instead` what the driver is to get."""

    stems: dict[str, str]
    instead: bytes | None


class Loader:
    """`say` prints a note, and `warn` a warning."""

    def __init__(
        self,
        captures: Captures,
        config: Config | None,
        replacements: Sequence[Function],
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._captures = captures
        self._config = config
        self._replacements = replacements
        self._say, self._warn = say, warn
        self._misses = dict.fromkeys(replacements, "no kernel of that name was loaded")

    def load(self, image: bytes, gpus: Collection[str]) -> Loaded:
        """Only the cubins that these GPUs would take; all of them if no GPU is known."""
        stems: dict[str, str] = {}
        try:
            file = CodeFile(image, "a loaded image")
            chosen = {loaded_on(gpu, file.modules) for gpu in gpus} if gpus else {*file.modules}
            cubins = {each: file.cubin(each) for each in file.modules if each in chosen}
            for cubin in cubins.values():
                stems |= self._captured(cubin)
            instead = self._patched(file, cubins)
            if instead and None in chosen and not file.is_cubin:
                raise Error("another GPU here may need its PTX, which a patched fatbin loses")
            return Loaded(stems, instead)
        except Error as error:
            self._warn(f"the original is loaded: {error}")
            return Loaded(stems, None)

    def unmatched(self) -> Iterator[str]:
        for function, reason in self._misses.items():
            yield f"{function.arch} {printable(function.name)} replaced nothing: {reason}"

    def _captured(self, cubin: Cubin) -> dict[str, str]:
        """A full disk must not cost the program its patch."""
        try:
            return self._captures.add(cubin)
        except Error as error:
            self._warn(f"a cubin is not captured: {error}")
            return {}

    def _patched(self, file: CodeFile, cubins: dict[Module, Cubin]) -> bytes | None:
        new = {module: self._rewritten(cubin) for module, cubin in cubins.items()}
        changed = {each.number: data for each, data in new.items() if data != cubins[each].data}
        return replace_cubins(file, changed).data if changed else None

    def _rewritten(self, cubin: Cubin) -> bytes:
        """A kernel that is replaced is spared the passes."""
        edited = {k.name: f for k in cubin.kernels for f in self._replacements if self._fits(f, k)}
        for name, function in edited.items():
            kernel = f"{cubin.chip} {printable(name)}"
            try:
                cubin = Cubin(replace_kernels(cubin, {name: function}), cubin.path, cubin.chip)
                self._say(f"replace: {kernel}")
            except Error as error:
                self._warn(f"{kernel} is loaded as it was: {error}")
        if not self._config or not has_table(cubin.chip):
            return cubin.data
        data, outcomes = apply_to_cubin(cubin, self._config, lambda name: name not in edited)
        for outcome in outcomes:
            for line in outcome.lines() if any(each.sites for each in outcome.findings) else ():
                self._say(line)
            if outcome.problem:
                self._warn(outcome.complaint())
        return data

    def _fits(self, function: Function, kernel: Kernel) -> bool:
        """Compilers give one name to many variants, so the code must be the one that was lifted."""
        if function.name != kernel.name:
            return False
        if not chips_meant(function.arch, [kernel.chip]):
            miss = f"the kernel of that name is for {kernel.chip}"
        elif function.lifted_from not in (None, fingerprint(kernel.code)):
            miss = "it was lifted from other code; delete its `lifted_from` to go by name alone"
        else:
            self._misses.pop(function, None)
            return True
        if function in self._misses:
            self._misses[function] = miss
        return False
