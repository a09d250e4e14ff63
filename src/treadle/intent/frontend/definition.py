"""Kernels and helpers as their authors wrote them: the source, and the declared parameters."""

from __future__ import annotations

import ast
import builtins
import enum
import inspect
import linecache
import numbers
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import accumulate
from types import CodeType
from typing import Any, NamedTuple

from treadle.intent.frontend.mistakes import SIGNATURE, mistake, place
from treadle.intent.kir.ops import Parameter
from treadle.ir.lexer import suggestion
from treadle.language.annotations import Annotation, Constraints
from treadle.language.dtypes import DType
from treadle.support.errors import Error, SourceError
from treadle.support.source import Source, Span

EMPTY: Any = inspect.Parameter.empty


class Function:
    """A function's syntax, taken when it is decorated, so that later edits change nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise Error(f"wanted a function written with 'def', got {function!r}")
        self.function = function
        self.name = function.__name__
        self.signature = inspect.signature(function, follow_wrapped=False)
        code = function.__code__
        self._lines = lines = _source_lines(function)
        self._starts = [0, *accumulate(map(len, lines))]
        self.source = Source(code.co_filename, "".join(lines))
        text = "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
        indented = text[:1] in (" ", "\t")
        self._first = code.co_firstlineno - 2 - indented  # Added to a line number, finds the line.
        try:
            node = ast.parse("if 1:\n" * indented + text).body[0]
        except (SyntaxError, IndexError):
            node = ast.Pass()
        node = node.body[0] if isinstance(node, ast.If) else node
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            raise Error(
                f"cannot read the source of '{self.name}' from {code.co_filename}: define it with "
                "a plain 'def' in a file, a notebook or IPython, outside exec and %%time"
            )
        self.node = node

    def span(self, node: Any) -> Span:
        start = self._offset(node.lineno, node.col_offset)
        return Span(self.source, start, self._offset(node.end_lineno, node.end_col_offset))

    def _offset(self, number: int, column: int) -> int:
        line = self._lines[self._first + number]
        if not line.isascii():  # The parser counts bytes.
            column = len(line.encode()[:column].decode())
        return self._starts[self._first + number] + column

    def surroundings(self) -> list[Mapping[str, Any]]:
        """Where the names that the body does not bind are found, nearest first."""
        function, enclosed = self.function, {}
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            try:
                enclosed[name] = cell.cell_contents
            except ValueError:  # The enclosing function has not set it yet.
                continue
        return [enclosed, function.__globals__, vars(builtins)]


def _source_lines(function: Callable[..., Any]) -> list[str]:
    code = function.__code__
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        # Before 3.13, Python keeps the text of `python -c` only among its arguments.
        text = sys.orig_argv[-len(sys.argv)]
        with suppress(SyntaxError):
            if _holds(compile(text, "<string>", "exec", dont_inherit=True), code):
                return text.splitlines(keepends=True)
    linecache.checkcache(code.co_filename)
    return linecache.getlines(code.co_filename, function.__globals__)


def _holds(outer: object, code: CodeType) -> bool:
    inner = outer.co_consts if isinstance(outer, CodeType) else ()
    return outer == code or any(_holds(constant, code) for constant in inner)


class Helper(Function):
    """What `treadle.fn` gives. Each call of it in a kernel is inlined."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        raise Error(f"'{self.name}' is a @treadle.fn, which only a kernel can call")

    def __repr__(self) -> str:
        return f"<treadle.fn {self.name}>"


def fn(function: Callable[..., Any]) -> Helper:
    """Marks a function that kernels may call. Its parameters need no annotations."""
    return Helper(function)


class Constexpr(NamedTuple):
    """A compile-time parameter. `default` is `inspect.Parameter.empty` if there is none."""

    type: type
    default: Any = EMPTY


class Definition(Function):
    """A kernel. `parameters` are those of a call, and `dimensions` the names in their shapes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.constexprs: dict[str, Constexpr] = {}
        self.spans: dict[str, Span] = {}
        parameters = []
        arguments = self.node.args
        if starred := arguments.vararg or arguments.kwarg:
            message = f"a kernel names each of its parameters; '{starred.arg}' has a star"
            raise SourceError(SIGNATURE, message, self.span(starred))
        for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs):
            name = argument.arg
            self.spans[name] = self.span(argument)
            try:
                annotation = self._annotation(name)
                if isinstance(annotation, Annotation) and annotation.kind == "constexpr":
                    default = self.signature.parameters[name].default
                    self.constexprs[name] = Constexpr(_constexpr_type(annotation), default)
                else:
                    parameters.append(_parameter(name, annotation))
            except SourceError as error:
                place(error, self.spans[name])
                raise
        self.parameters = tuple(parameters)
        extents = [extent for parameter in parameters for extent in parameter.shape]
        self.dimensions = tuple(dict.fromkeys(n for n in extents if isinstance(n, str)))

    def bind(self, given: Mapping[str, object]) -> dict[str, Any]:
        """A checked value for every constexpr, in their order, with the defaults filled in."""
        for name in given:
            if name not in self.constexprs:
                known = ", ".join(self.constexprs) or "none"
                hint = suggestion(str(name), self.constexprs)
                raise Error(f"'{self.name}' has no constexpr {name!r} (it has {known}){hint}")
        bound = {}
        for name, (kind, default) in self.constexprs.items():
            try:
                bound[name] = _constexpr(name, kind, given.get(name, default))
            except SourceError as error:
                place(error, self.spans[name])
                raise
        return bound

    def _annotation(self, name: str) -> Any:
        annotation = self.signature.parameters[name].annotation
        if not isinstance(annotation, str):
            return annotation
        # A postponed annotation may name a local of the function that is defining this one.
        frame, code = inspect.currentframe(), self.function.__code__
        while frame and not any(constant is code for constant in frame.f_code.co_consts):
            frame = frame.f_back
        names = {**self.surroundings()[0], **(frame.f_locals if frame else {})}
        try:
            return eval(annotation, self.function.__globals__, names)
        except Exception as error:
            raise mistake(SIGNATURE, f"the annotation of '{name}' fails: {error}") from None


def _constexpr_type(annotation: Annotation) -> type:
    match annotation.items:
        case [type() as kind] if kind in (bool, int, float) or issubclass(kind, enum.Enum):
            return kind
    found = ", ".join(map(repr, annotation.items))
    raise mistake(SIGNATURE, f"I.Constexpr wants bool, int, float or an I.Enum, got {found}")


def _constexpr(name: str, kind: type, value: Any) -> Any:
    if value is EMPTY:
        ways = f"constexprs={{'{name}': ...}}, or --constexpr {name}=... to a command"
        raise mistake(SIGNATURE, f"'{name}' needs a value: pass {ways}")
    wanted = kind.__name__
    if issubclass(kind, enum.Enum):
        if isinstance(value, kind):
            return value
        if isinstance(value, str) and value in kind.__members__:
            return kind[value]
        wanted += f" ({', '.join(kind.__members__)})"
    else:
        value = plain(value)
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is kind:
            return value
    raise mistake(SIGNATURE, f"the constexpr '{name}' wants {wanted}, got {value!r}")


def plain(value: Any) -> Any:
    """A Python value as kernels see it: a NumPy scalar is a number, and a list is a tuple."""
    if type(value) in (list, tuple):
        return tuple(map(plain, value))
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return value.item()
    return value


def _parameter(name: str, annotation: Any) -> Parameter:
    if isinstance(annotation, DType):
        return Parameter(name, annotation.name)
    if not isinstance(annotation, Annotation):
        found = "none" if annotation is EMPTY else getattr(annotation, "__name__", repr(annotation))
        wanted = "I.In[dtype, shape], I.Out[...], I.InOut[...], I.Constexpr[...] or a dtype"
        raise mistake(SIGNATURE, f"'{name}' wants as its annotation {wanted}, got {found}")
    match annotation.items:
        case [DType() as dtype, [*shape]]:
            limits = Constraints(None, None, False)
        case [DType() as dtype, [*shape], Constraints() as limits]:
            pass
        case _:
            wanted = 'a dtype and a tuple of extents, as in [I.f32, ("N",)], then any I.constraints'
            raise mistake(SIGNATURE, f"'{name}' wants {wanted}; got {list(annotation.items)}")
    for extent in shape:
        if not (extent.isidentifier() if isinstance(extent, str) else _whole(extent, 0)):
            wanted = "a name or an integer of at least 0"
            raise mistake(SIGNATURE, f"an extent of '{name}' wants {wanted}, got {extent!r}")
    strides = plain(limits.strides)
    if isinstance(strides, tuple):  # A named stride binds nothing.
        strides = tuple(None if isinstance(stride, str) else stride for stride in strides)
    if strides is not None and not (
        isinstance(strides, tuple)
        and len(strides) == len(shape)
        and all(stride is None or _whole(stride, -(2**63)) for stride in strides)
    ):
        wanted = f"an integer or None for each of its {len(shape)} axes"
        raise mistake(SIGNATURE, f"the strides of '{name}' want {wanted}, got {strides!r}")
    if limits.noalias and limits.alias is not None:
        raise mistake(SIGNATURE, f"'{name}' cannot have both alias and noalias")
    return Parameter(name, dtype.name, annotation.kind, plain(shape), strides, bool(limits.noalias))


def _whole(value: Any, least: int) -> bool:
    integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return integer and least <= value < 2**63
