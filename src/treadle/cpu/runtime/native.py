"""Structured code over 64-bit words, written out as LLVM text.

The runtime needs little more than C's `long`: addresses, counts and truth values are all words.
Python's operators on a `Word` append instructions to its function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count


def _binary(instruction: str) -> Callable[[Word, Word | int], Word]:
    return lambda self, other: self.code.word(f"{instruction} i64 {self}, {other}")


def _comparison(predicate: str) -> Callable[[Word, Word | int], Word]:
    def compare(self: Word, other: Word | int) -> Word:
        truth = self.code.value(f"icmp {predicate} i64 {self}, {other}")
        return self.code.word(f"zext i1 {truth} to i64")

    return compare


class Word:
    """A signed 64-bit value. Indexing reads and writes the words at the address that it holds."""

    def __init__(self, code: Function, name: str) -> None:
        self.code = code
        self.name = name

    def __str__(self) -> str:
        return self.name

    __add__, __sub__, __mul__ = _binary("add"), _binary("sub"), _binary("mul")
    __and__, __or__, __floordiv__ = _binary("and"), _binary("or"), _binary("sdiv")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __xor__, __mod__ = _binary("xor"), _binary("srem")
    __lt__, __le__ = _comparison("slt"), _comparison("sle")
    __gt__, __ge__ = _comparison("sgt"), _comparison("sge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def min(self, other: Word | int) -> Word:
        return self.code.select(self < other, self, other)

    def max(self, other: Word | int) -> Word:
        return self.code.select(self > other, self, other)

    def __abs__(self) -> Word:
        return self.max(self * -1)

    def bit_length(self) -> Word:
        zeros = self.code.value(f"call i64 @llvm.ctlz.i64(i64 {self}, i1 false)")
        return self.code.word(f"sub i64 64, {zeros}")

    def scaled(self, numerator: Word | int, denominator: Word | int) -> Word:
        """About `self * numerator / denominator` for positive values, and at most 2**60."""
        value = self.code.value
        a, b, c = (value(f"sitofp i64 {x} to double") for x in (self, numerator, denominator))
        result = value(f"fdiv double {value(f'fmul double {a}, {b}')}, {c}")
        fits = value(f"fcmp olt double {result}, {2**60}.0")
        result = value(f"select i1 {fits}, double {result}, double {2**60}.0")
        return self.code.word(f"fptosi double {result} to i64")

    def __getitem__(self, index: Word | int) -> Word:
        return self.code.word(f"load i64, {self._pointer(index)}")

    def __setitem__(self, index: Word | int, value: Word | int) -> None:
        self.code.emit(f"store i64 {value}, {self._pointer(index)}")

    def part(self, offset: int, bits: int) -> Word:
        """The narrower integer that lies `offset` bytes past this address."""
        part = self.code.value(f"load i{bits}, {(self + offset)._pointer(0)}")
        return self.code.word(f"sext i{bits} {part} to i64")

    def acquire(self, index: int) -> Word:
        return self.code.word(f"load atomic i64, {self._pointer(index)} acquire, align 8")

    def release(self, index: int, value: Word | int) -> None:
        self.code.emit(f"store atomic i64 {value}, {self._pointer(index)} release, align 8")

    def update(self, index: int, operation: str, value: Word | int) -> Word:
        """Applies one of LLVM's `atomicrmw` operations, and gives the old word."""
        return self.code.word(f"atomicrmw {operation} {self._pointer(index)}, i64 {value} acq_rel")

    def swap_if(self, index: int, expected: Word | int, value: Word | int) -> Word:
        """Whether the word was `expected`, and so has become `value`."""
        pointer = self._pointer(index)
        pair = self.code.value(f"cmpxchg {pointer}, i64 {expected}, i64 {value} acq_rel acquire")
        swapped = self.code.value(f"extractvalue {{i64, i1}} {pair}, 1")
        return self.code.word(f"zext i1 {swapped} to i64")

    def invoke(self, *arguments: Word | int) -> Word:
        """Calls the function at this address."""
        return self.code.word(f"call i64 {self.code.pointer(self)}({_words(arguments)})")

    def _pointer(self, index: Word | int) -> str:
        base = self.code.pointer(self)
        return "ptr " + self.code.value(f"getelementptr i64, ptr {base}, i64 {index}")


class Variable(Word):
    """A word that `set` changes. Each use reads it anew."""

    def __str__(self) -> str:
        return self.code.value(f"load i64, ptr {self.name}")

    def set(self, value: Word | int) -> None:
        self.code.emit(f"store i64 {value}, ptr {self.name}")


class Function:
    """The body of a function from words to a word. It gives zero if it reaches its end."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self._names = (f"%v{number}" for number in count())
        self._loop_ends: list[str] = []

    def emit(self, instruction: str) -> None:
        self.lines.append(instruction)

    def value(self, instruction: str) -> str:
        name = next(self._names)
        self.emit(f"{name} = {instruction}")
        return name

    def word(self, instruction: str) -> Word:
        return Word(self, self.value(instruction))

    def pointer(self, address: Word) -> str:
        return self.value(f"inttoptr i64 {address} to ptr")

    def address(self, symbol: str) -> Word:
        return self.word(f"ptrtoint ptr @{symbol} to i64")

    def external(self, symbol: str) -> Word:
        """The address of an object of the process, such as one of Python's types."""
        self.unit.declare(symbol, f"@{symbol} = external global i8")
        return self.address(symbol)

    def variable(self, initial: Word | int) -> Variable:
        variable = Variable(self, next(self._names))
        self.allocations.append(f"{variable.name} = alloca i64")
        variable.set(initial)
        return variable

    def stack(self, words: Word | int) -> Word:
        """Uninitialised memory that lasts until the function returns."""
        name = next(self._names)
        place = self.allocations if isinstance(words, int) else self.lines
        place.append(f"{name} = alloca i64, i64 {words}, align 64")
        return self.word(f"ptrtoint ptr {name} to i64")

    def select(self, condition: Word, true: Word | int, false: Word | int) -> Word:
        return self.word(f"select i1 {self._truth(condition)}, i64 {true}, i64 {false}")

    def call(self, symbol: str, *arguments: Word | int) -> Word:
        """Calls a function of the unit or of the process. A C `int` result has junk above it."""
        self.unit.declare(symbol, f"declare i64 @{symbol}({', '.join(['i64'] * len(arguments))})")
        return self.word(f"call i64 @{symbol}({_words(arguments)})")

    def give(self, result: Word | int = 0) -> None:
        self.emit(f"ret i64 {result}")
        self._start(next(self._names))

    def require(self, condition: Word) -> None:
        """Gives zero unless the condition holds."""
        with self.when(condition.equals(0)):
            self.give(0)

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        body, end = next(self._names), next(self._names)
        self.emit(f"br i1 {self._truth(condition)}, label {body}, label {end}")
        self._start(body)
        yield
        self._jump(end, end)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeats until `leave_if` or `give`."""
        body, end = next(self._names), next(self._names)
        self._jump(body, body)
        self._loop_ends.append(end)
        yield
        self._jump(body, self._loop_ends.pop())

    def leave_if(self, condition: Word) -> None:
        rest = next(self._names)
        self.emit(f"br i1 {self._truth(condition)}, label {self._loop_ends[-1]}, label {rest}")
        self._start(rest)

    @contextmanager
    def each(self, first: Word | int, last: Word | int) -> Iterator[Word]:
        counter = self.variable(first)
        with self.loop():
            self.leave_if(counter >= last)
            yield counter
            counter.set(counter + 1)

    def _truth(self, condition: Word) -> str:
        return self.value(f"icmp ne i64 {condition}, 0")

    def _jump(self, target: str, following: str) -> None:
        self.emit(f"br label {target}")
        self._start(following)

    def _start(self, label: str) -> None:
        self.emit(f"{label[1:]}:")


class Unit:
    """An LLVM module for one architecture."""

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self._items: dict[str, str] = {}

    def declare(self, symbol: str, text: str) -> None:
        self._items.setdefault(symbol, text)

    def record(self, symbol: str, words: int) -> None:
        """Adds memory that starts as zeros."""
        self.declare(
            symbol, f"@{symbol} = dso_local global [{words} x i64] zeroinitializer, align 128"
        )

    def method(self, symbol: str, function: str, flags: int) -> None:
        """Adds the `PyMethodDef` of a builtin."""
        self.declare("name", '@name = private constant [7 x i8] c"kernel\\00"')
        fields = f"{{ptr @name, ptr @{function}, i32 {flags}, ptr null}}"
        self.declare(symbol, f"@{symbol} = global {{ptr, ptr, i32, ptr}} {fields}")

    def define(self, body: Callable[..., None]) -> None:
        """Adds what `body(code, *words)` writes, under the Python function's name."""
        code = Function(self)
        words = [Word(code, f"%a{at}") for at in range(body.__code__.co_argcount - 1)]
        body(code, *words)
        header = f"define dso_local i64 @{body.__name__}({_words(tuple(words))}) nounwind {{"
        self._items[body.__name__] = "\n".join(
            [header, *code.allocations, *code.lines, "ret i64 0", "}"]
        )

    def __str__(self) -> str:
        return "\n".join(self._items.values())


def _words(arguments: tuple[Word | int, ...]) -> str:
    return ", ".join(f"i64 {argument}" for argument in arguments)
