"""Asks nvdisasm about words, in batches, and remembers the answers."""

from __future__ import annotations

import importlib.util
import pickle
import re
import subprocess
import tempfile
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from treadle.sass.isa.forms import BODY, GUARD, GUARD_SHIFT, OPCODE
from treadle.sass.isa.instruction import TRUE, Control
from treadle.sass.isa.syntax import HIDDEN, is_relative, split
from treadle.sass.isa.tokens import Tokens, tokenize

T = TypeVar("T")
# A job yields words, and goes on once the oracle knows them all. Jobs share each run of nvdisasm.
Job = Generator[Sequence[int], None, T]

_PLAIN = Control().bits
_LINE = re.compile(r"^ +/\*([0-9a-f]{4,})\*/ +(.*)", re.M)
REFUSED = re.compile(r"address 0x([0-9a-f]+)")
_LAST_NUMBER = re.compile(r"-?0x[0-9a-f]+(?= ?;)")
_RESERVED = re.compile(r"INVALID|\?\?\?|^__")
# Compute kernels cannot use the graphics pipeline, and some of its words crash nvdisasm.
_GRAPHICS = re.compile(r"(AL2P|ALD|AST|IPA|ISBERD|ISBEWR|LDTRAM|OUT|PIXLD|FOOTPRINT)\b")
_DESCRIPTOR = re.compile(r"desc\[(\w+)\]")
# An immediate with a byte or half selector, as in `1.5.B3`, has no place among the operand types.
_SUFFIXED_NUMBER = re.compile(r" [-+|]*(?:0x[0-9a-f]+|[\d.e+-]+|INF|[QS]NAN) ?\.[A-Z]")
_SHOW_DESCRIPTOR = 1 << 101
_BATCH = 400_000
_SAMPLE = 100


def tool(name: str) -> str:
    """A program from NVIDIA's wheels."""
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations or () if spec else ():
        for path in Path(folder).glob(f"*/bin/{name}"):
            return str(path)
    raise SystemExit(f"{name} is missing: pip install 'treadle[cuda]'")


def widest(chip: str) -> str:
    """The form of a chip that has all its instructions."""
    return chip + "a" * (int(chip[3:]) >= 90)


def plain(word: int) -> int:
    """The word without its guard and control codes."""
    return word & BODY & ~GUARD | TRUE << GUARD_SHIFT


def disassemble(chip: str, words: Sequence[int]) -> list[str | None]:
    """Each word's line as if it stood at address 0, or None where nvdisasm gives none."""
    texts: list[str | None] = [None] * len(words)
    for start in range(0, len(words), _BATCH):
        places = list(range(start, min(start + _BATCH, len(words))))
        while places:
            run = _run(chip, [words[place] for place in places])
            if not run.returncode:
                for digits, text in _LINE.findall(run.stdout):
                    address = int(digits, 16)
                    texts[places[address // 16]] = _at_zero(text, address)
                break
            refused = {int(digits, 16) // 16 for digits in REFUSED.findall(run.stderr)}
            if not refused or "fatal" in run.stderr:  # The address in a fatal error is not true.
                raise SystemExit(f"{chip}: {run.stderr[-300:]}")
            places = [place for index, place in enumerate(places) if index not in refused]
    return texts


def _run(chip: str, words: Sequence[int]) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(word.to_bytes(16, "little") for word in words))
        file.flush()
        target = chip.replace("sm_", "SM")
        command = [tool("nvdisasm"), "--no-dataflow", "--binary", target, file.name]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _at_zero(text: str, address: int) -> str:
    head = text.split(" ", 2)[text[0] == "@"]
    mnemonic, dot, modifiers = head.partition(".")
    if not is_relative(mnemonic, dot + modifiers):
        return text
    return _LAST_NUMBER.sub(lambda match: hex(int(match[0], 16) - address), text)


class Oracle:
    """Words are asked with plain control codes, unless `exact` has marked them."""

    def __init__(self, chip: str, kept: Path | None = None) -> None:
        self.chip = chip
        self.kept = kept
        self.texts: dict[int, str | None] = {}
        if kept and kept.exists():
            self.texts = pickle.loads(kept.read_bytes())
        self._tokens: dict[int, Tokens | None] = {}
        self._hides_descriptors = chip.startswith("sm_8")

    @staticmethod
    def exact(word: int, control: Control) -> int:
        return 1 << 128 | control.applied(word)

    def save(self) -> None:
        if self.kept:
            self.kept.write_bytes(pickle.dumps(self.texts))

    def ask(self, words: Iterable[int]) -> None:
        new = sorted(self._unknown(words))
        whole = [word ^ 1 << 128 if word >> 128 else word | _PLAIN for word in new]
        self.texts.update(zip(new, disassemble(self.chip, whole), strict=True))

    def _unknown(self, words: Iterable[int]) -> set[int]:
        wanted = set(words)
        if self._hides_descriptors:
            wanted |= {word | _SHOW_DESCRIPTOR for word in wanted if self._may_hide(word)}
        return {word for word in wanted if word not in self.texts}

    def inherit(self, parent: Oracle) -> set[int]:
        """Take over a similar chip's answers for the opcodes on which a sample agrees.

        The sample has every modifier and every reserved value. Returns those opcodes.
        """
        by_opcode: dict[int, list[int]] = {}
        for word in parent.texts:
            by_opcode.setdefault(word & OPCODE, []).append(word)
        samples = {}
        for opcode, words in by_opcode.items():
            heads = {(parent.texts[word] or "").partition(" ")[0]: word for word in words}
            named = {name: word for head, word in heads.items() for name in head.split(".")}
            samples[opcode] = [*named.values(), *words[:: max(len(words) // _SAMPLE, 3)]]
        self.ask(word for words in samples.values() for word in words)
        same = {
            opcode
            for opcode, words in samples.items()
            if all(self._gist(word) == parent._gist(word) for word in words)
        }
        self.texts = {w: parent.texts[w] for opcode in same for w in by_opcode[opcode]} | self.texts
        return same

    def _gist(self, word: int) -> str:
        return (self.texts[word] or "").replace(" ", "")

    def finish(self, jobs: Iterable[Job[None]]) -> None:
        """Run the jobs side by side to their ends."""
        running = list(jobs)
        while running:
            running = self.step(running)

    def step(self, jobs: list[Job[None]]) -> list[Job[None]]:
        """Answer each job's next question, and return the jobs that have not ended."""
        questions = {job: words for job in jobs if (words := next(filter(None, job), None))}
        self.ask(word for words in questions.values() for word in words)
        return list(questions)

    def reserved(self, word: int) -> int | None:
        """How many fields hold a reserved value, or None if nvdisasm refuses the word."""
        text = self.texts[word]
        return len(_RESERVED.findall(text)) if text and not _GRAPHICS.match(text) else None

    def __getitem__(self, word: int) -> Tokens | None:
        """The tokens of a word that was asked, with its hidden descriptor, if the word is valid."""
        if word not in self._tokens:
            self._tokens[word] = self._tokenize(word)
        return self._tokens[word]

    def _tokenize(self, word: int) -> Tokens | None:
        text = self.texts[word]
        # Sparse and scaled products have reuse flags outside the control codes. A rewrite could
        # leave those stale, so words that set them stay unknown.
        if not text or _RESERVED.search(text) or ".reuse" in text or not text.endswith(";"):
            return None
        _, mnemonic, modifiers, operands = split(text[:-1])
        if _SUFFIXED_NUMBER.search(text) or _GRAPHICS.match(text):
            return None
        if self._may_hide(word) and "desc[" not in text:
            shown = _DESCRIPTOR.search(self.texts[word | _SHOW_DESCRIPTOR] or "")
            operands += [f"{HIDDEN}{shown[1]})"] if shown else []
        return tokenize(mnemonic, modifiers, operands)

    def _may_hide(self, word: int) -> bool:
        return self._hides_descriptors and word >> 91 & 1 == 1 and word & 0x1C0 == 0x180
