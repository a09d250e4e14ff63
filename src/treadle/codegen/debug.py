"""Debug locations for LLVM text, whose lines are the numbers of `Origins`.

They must not change the machine code. The compiler's options depend on how many lines the text has,
so all the metadata of a function stands on its last line.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.support.origins import MARK, Origins


class Debug:
    """`node` gives a fresh name for a metadata node."""

    def __init__(self, origins: Origins, node: Callable[[], str]) -> None:
        self.origins = origins
        self._node = node
        self._file, self._unit, version = node(), node(), node()
        self._pending = [
            f'{self._file} = !DIFile(filename: "origins", directory: "")',
            f"{self._unit} = distinct !DICompileUnit(language: DW_LANG_C, file: {self._file}, "
            "isOptimized: true, emissionKind: DebugDirectivesOnly)",
            f'{version} = !{{i32 2, !"Debug Info Version", i32 3}}',
            f"!llvm.dbg.cu = !{{{self._unit}}} !llvm.module.flags = !{{{version}}}",
        ]

    def function(self, header: str, body: Sequence[str]) -> list[str]:
        """A definition whose instructions each have the location of the last mark before them."""
        scope = self._define(
            f'distinct !DISubprogram(name: "f", file: {self._file}, unit: {self._unit}, '
            "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition | DISPFlagOptimized)"
        )
        lines, number = [f"define {header} !dbg {scope} {{"], "0"
        locations: dict[str, str] = {}
        for line in body:
            if line.startswith(MARK):
                number = line.strip(MARK)
            elif line.endswith(":"):
                lines.append(line)
            else:
                if number not in locations:
                    locations[number] = self._define(f"!DILocation(line: {number}, scope: {scope})")
                lines.append(f"{line}, !dbg {locations[number]}")
        metadata, self._pending = self._pending, []
        return [*lines, " ".join(["}", *metadata])]

    def _define(self, text: str) -> str:
        name = self._node()
        self._pending.append(f"{name} = {text}")
        return name
