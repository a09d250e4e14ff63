"""Questions to LLVM 22: what these bytes say, and what bytes these lines give."""

import ctypes
import re
import subprocess
from collections.abc import Generator, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_LIBRARY = "libLLVM.so.22.1"
LITERAL_WORD = 0x1234


class Answer(NamedTuple):
    """What llvm-mc made of a line. `word` is None if it refused, and `text` is then the error."""

    word: int | None
    text: str


# Yields lines to assemble, is sent their answers, and returns its finding.
Inquiry = Generator[list[str], list[Answer], Any]


@cache
def _llvm() -> ctypes.CDLL:
    llvm = ctypes.CDLL(_LIBRARY)
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    llvm.LLVMCreateDisasmCPUFeatures.restype = ctypes.c_void_p
    return llvm


@cache
def known_names() -> list[str]:
    """Everything in LLVM's library that looks like a mnemonic or a hardware register's name."""
    _llvm()
    path = re.search(rf"/\S*{re.escape(_LIBRARY)}", Path("/proc/self/maps").read_text())
    assert path
    pattern = rb"(?<![a-z_])(?:[sv]|ds|t?buffer|flat|global|scratch|HW_REG)_\w+"
    return sorted({name.decode() for name in re.findall(pattern, Path(path[0]).read_bytes())})


class Oracle:
    def __init__(self, chip: str, wave_size: int) -> None:
        self.chip = chip
        self.wave_size = wave_size
        self._features = f"+real-true16,+wavefrontsize{wave_size}"
        context = _llvm().LLVMCreateDisasmCPUFeatures(
            b"amdgcn-amd-amdhsa", chip.encode(), self._features.encode(), None, 0, None, None
        )
        self._context = ctypes.c_void_p(context)
        self._buffer = ctypes.create_string_buffer(512)

    def text(self, word: int, size: int) -> str | None:
        """The disassembly of `size` bytes, which `LITERAL_WORD` follows."""
        code = (word | LITERAL_WORD << 8 * size).to_bytes(size + 4, "little")
        used = _llvm().LLVMDisasmInstruction(self._context, code, size + 4, 0, self._buffer, 512)
        return self._buffer.value.decode().partition(";")[0].strip() if used >= size else None

    def assemble(self, lines: list[str]) -> list[Answer]:
        command = ["llvm-mc-22", "-triple=amdgcn", "-show-encoding", f"-mcpu={self.chip}"]
        run = subprocess.run(
            [*command, f"-mattr={self._features}"],
            input="\n".join(lines) + "\n",
            capture_output=True,
            text=True,
        )
        assert run.returncode in (0, 1), run.stderr[-2000:]
        errors = dict(re.findall(r"^<stdin>:(\d+):\d+: error: (.*)", run.stderr, re.M))
        accepted = [
            Answer(int.from_bytes(bytes.fromhex(re.sub("0x|,", "", code)), "little"), text.strip())
            for text, code in re.findall(r"^(.*); encoding: \[(.*)\]", run.stdout, re.M)
        ]
        assert len(accepted) + len(errors) == len(lines)
        accepted.reverse()
        return [
            Answer(None, errors[str(number)]) if str(number) in errors else accepted.pop()
            for number in range(1, len(lines) + 1)
        ]

    def pursue(self, inquiries: Iterable[Inquiry]) -> list[Any]:
        """Run inquiries in step, so that one run of llvm-mc serves them all."""
        running = dict(enumerate(inquiries))
        findings: list[Any] = [None] * len(running)
        replies: dict[int, Any] = dict.fromkeys(running)
        while replies:
            asked = {}
            for index, reply in replies.items():
                try:
                    asked[index] = running[index].send(reply)
                except StopIteration as stop:
                    findings[index] = stop.value
            lines = list(dict.fromkeys(line for lines in asked.values() for line in lines))
            answers = dict(zip(lines, self.assemble(lines), strict=True))
            replies = {index: [answers[line] for line in asked[index]] for index in asked}
        return findings
