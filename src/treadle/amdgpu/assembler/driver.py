"""The pass over the statements, and what follows it."""

from __future__ import annotations

import re
from typing import NamedTuple

from treadle.amdgpu.assembler import directives
from treadle.amdgpu.assembler.consistency import check_code, check_metadata
from treadle.amdgpu.assembler.kernels import PREFIX, Kernel
from treadle.amdgpu.assembler.lines import (
    NAME,
    Uncommented,
    as_written,
    located,
    metadata_error,
    operands,
    syntax_error,
    unquoted,
)
from treadle.amdgpu.assembler.macros import Reader
from treadle.amdgpu.assembler.notes import Metadata
from treadle.amdgpu.assembler.program import Placed, Program
from treadle.amdgpu.assembler.target import Options, Target
from treadle.amdgpu.objects.writer import Part, metadata_note, write
from treadle.support import elf
from treadle.support.errors import SourceError
from treadle.support.files import read_bytes
from treadle.support.source import Source, Span

_HEAD = re.compile(rf"({NAME}|\d+(?=\s*:))\s*(:|=(?!=))?\s*")


class Assembly(NamedTuple):
    """A code object's bytes, and the files that its source included."""

    data: bytes
    included: list[str]
    code: dict[Part, list[Placed]]

    def spans(self) -> dict[int, Span]:
        """The source of each instruction, by its address in the image."""
        return {
            part.address + placed.offset: as_written(placed.span)
            for part, code in self.code.items()
            for placed in code
        }


def assemble(source: Source, options: Options | None = None) -> Assembly:
    """Raises `SourceError` at the first fault."""
    assembler = _Assembler(Uncommented(source), options or Options())
    try:
        for line in assembler.reader:
            assembler.statement(line)
        return assembler.finish(source)
    except SourceError as error:
        raise located(error, assembler.reader.calls()) from None


class _Assembler:
    def __init__(self, source: Uncommented, options: Options) -> None:
        self.options = options
        self.program = Program(Target(source, options), options)
        self.reader = Reader(source, self.program, options.include_folders)
        self.kernels: list[Kernel] = []
        self.open: Kernel | None = None
        self.metadata: Metadata | None = None
        self.blocks = {
            ".amdhsa_kernel": self._open_kernel,
            ".amdgpu_metadata": self._read_metadata,
            ".incbin": self._include_bytes,
            **self.reader.directives,
        }

    def statement(self, line: Span) -> None:
        source, start, end = line
        program = self.program
        while (head := _HEAD.match(source.text, start, end)) and head[2] == ":":
            program.label(unquoted(head[1]), Span(source, *head.span(1)))
            start = head.end()
            if start == end:
                return
            line = Span(source, start, end)
        if not head:
            if source.text[start] == "#":
                return
            raise syntax_error("wanted a label, a directive or an instruction here", line)
        word = head[1]
        if not (head[2] or word[0] == "." or word in self.reader.macros):
            self._require_closed()
            program.instruction(line)
            return
        rest = Span(source, head.end(), end)
        if head[2]:
            program.assign(unquoted(word), program.value(rest), Span(source, *head.span(1)))
        elif word in self.reader.macros:
            self.reader.expand(word, line, rest)
        else:
            self._directive(word.lower(), Span(source, *head.span(1)), rest)

    def finish(self, source: Source) -> Assembly:
        program, end = self.program, len(source.text.rstrip())
        last = Span(source, source.text.rfind("\n", 0, end) + 1, end)
        self._require_closed()
        if self.metadata is None:
            message = "there is no metadata, so no runtime could pass arguments to a kernel"
            span = self.kernels[0].opening if self.kernels else last
            raise metadata_error(f"{message}; add an .amdgpu_metadata block", span)
        program.target.name_chip(program.target.chip.name, last)
        program.target.set_version(program.target.version, last)
        for kernel in self.kernels:
            kernel.finish(program, self.options.cu_mode)
        parts, symbols = program.finish()
        check_code(program, self.kernels)
        check_metadata(program, self.kernels, self.metadata)
        parts.append(metadata_note(self.metadata.packed()))
        flags, version = program.target.chip.elf_flags, program.target.version
        data = write(parts, symbols, flags, version, source.path, program.origins())
        return Assembly(data, self.reader.files, program.code)

    def _directive(self, word: str, span: Span, rest: Span) -> None:
        if word in directives.DIRECTIVES:
            if self.program.part.flags & elf.SHF_ALLOC or word not in directives.DATA:
                directives.DIRECTIVES[word](self.program, rest)
        elif word in self.blocks:
            self.blocks[word](span, rest)
        elif word.startswith(PREFIX):
            if self.open is None:
                raise syntax_error(f"{word} belongs between .amdhsa_kernel and its end", span)
            self.open.set(self.program, span, word.removeprefix(PREFIX), rest)
        elif word == ".end_amdhsa_kernel" and self.open:
            self.open = None
        elif word not in directives.IGNORED and not word.startswith(".cfi_"):
            others = [*self.blocks, *self.reader.macros, ".endm", ".endr", ".end_amdhsa_kernel"]
            raise directives.unknown(word, span, others)

    def _require_closed(self) -> None:
        if self.open:
            raise syntax_error("this has no .end_amdhsa_kernel", self.open.opening)

    def _open_kernel(self, word: Span, rest: Span) -> None:
        self._require_closed()
        self.program.target.name_chip(self.program.target.chip.name, word)
        self.open = Kernel(self.program, rest)
        self.kernels.append(self.open)

    def _read_metadata(self, word: Span, rest: Span) -> None:
        self._require_closed()
        if self.metadata:
            raise metadata_error("a second metadata block; list all kernels in the first", word)
        self.metadata = Metadata(word, self.reader.block(word, set(), ".end_amdgpu_metadata"))

    def _include_bytes(self, word: Span, rest: Span) -> None:
        name, *limits = operands(rest, 1, 3, '"FILE", SKIP, COUNT')
        skip, count = (*(self.program.number(span, 0) for span in limits), None, None)[:2]
        data = read_bytes(self.reader.find(name))[skip:][:count]
        self.program.emit(data, rest)
