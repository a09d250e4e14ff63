"""Runs a function's statements into KIR: assignments, branches, loops and ways out of them.

`continue`, `break` and `return` set flags, which are variables like any other but cannot be
spelled. Whatever follows a statement that may have set `_SKIP` is built under a test of it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from treadle.intent.frontend import access, python
from treadle.intent.frontend.branches import Join
from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.definition import Function, Helper
from treadle.intent.frontend.expressions import Expressions
from treadle.intent.frontend.loops import Carried, counted_loop, open_loop
from treadle.intent.frontend.mistakes import (
    ARGUMENT,
    CONTROL,
    SHAPE,
    SYNTAX,
    TYPE,
    mistake,
    note,
    place,
)
from treadle.intent.frontend.tensors import exactly, typed
from treadle.intent.frontend.values import (
    Domain,
    Enumerated,
    Memory,
    Parallel,
    Reversed,
    Typed,
    Unset,
    as_tuple,
    describe,
    is_literal,
    is_static,
    known,
    shape_of,
)
from treadle.intent.kir import ops
from treadle.ir.core import Value
from treadle.language import dtypes
from treadle.loom.types import I1, INDEX
from treadle.support.errors import SourceError

# The rest of this trip is skipped; this loop ends; this function ends; and with which result.
_SKIP, _STOP, _RETURNED, _RESULT = "<skip>", "<stop>", "<returned>", "<result>"
_RUNNING = {_SKIP: False, _STOP: False, _RETURNED: False}
_EXITS = (ast.Continue, ast.Break, ast.Return)
_DEEPEST = 32
_MOST_CALLS = 20_000


class Frame(Expressions):
    def __init__(
        self, b: Builder, function: Function, names: dict[str, Any], depth: int = 0
    ) -> None:
        super().__init__(b, function, names | _RUNNING)
        self.depth = depth
        self._loops: list[Container[str] | None] = []  # What each carries; None if it is parallel.
        self._assignments: dict[str, ast.expr] = {}

    def run(self) -> Any:
        """Runs the function's body, and gives its result."""
        self._block(self.function.node.body)
        result = self.names.get(_RESULT)
        if isinstance(result, Unset):
            raise SourceError(TYPE, f"the result {result.reason}", result.span)
        if result is not None and self.names[_SKIP] is not True:
            message = f"'{self.function.name}' returns a value on only some of its paths"
            raise SourceError(CONTROL, message, self.function.span(self.function.node.body[-1]))
        return result

    def inline(self, helper: Helper, names: dict[str, Any]) -> Any:
        span = self.b.span
        if self.depth == _DEEPEST:
            raise mistake(CONTROL, f"helpers are inlined, so '{helper.name}' cannot call itself")
        self.b.inlined += 1
        if self.b.inlined > _MOST_CALLS:
            message = f"this kernel inlines more calls of helpers than the limit of {_MOST_CALLS:,}"
            raise mistake(CONTROL, message)
        try:
            return Frame(self.b, helper, names, self.depth + 1).run()
        except SourceError as error:
            if error.span and span != error.span and all(span != at for _, at in error.notes):
                note(error, f"in this call of '{helper.name}'", span)
            raise

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for at, node in enumerate(statements):
            rest = statements[at + 1 :]
            if isinstance(node, ast.If) and (_leaves(node.body) or _leaves(node.orelse)):
                self.visit(node, rest)  # What follows belongs to the arm that stays.
                return
            self.visit(node)
            if self.names[_SKIP] is not False:
                if rest:
                    self._unless(_SKIP, partial(self._block, rest))
                return

    def _unless(self, flag: str, body: Callable[[], None]) -> None:
        """Runs `body`, as if nothing had left yet, where a flag is not set."""

        def running() -> None:
            self.names |= _RUNNING
            self.names.pop(_RESULT, None)
            body()

        test = self.condition(self.names[flag])
        if test is False:
            running()
        elif isinstance(test, Value):
            self._branch(self.b.negate(test), running, lambda: self.names.update({flag: True}))

    # Simple statements

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        item = self.visit(node.value)
        for target in node.targets:
            self.assign(target, item)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            item = self.visit(node.value)
            try:
                dtype = self.visit(node.annotation)
            except SourceError:  # Python never evaluates it, so it may be only for a type checker.
                if is_literal(item):
                    raise
                dtype = None
            if isinstance(dtype, dtypes.DType):
                item = exactly(self.b, item, dtype, f"'{ast.unparse(node.target)}'")
            self.assign(node.target, item)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, index = self.visit(target.value), self.visit(target.slice)
            old = self.subscript(owner, index)
            new = python.operate(self.b, node.op, old, self.visit(node.value))
            access.store(self.b, owner, index, new)
        else:
            old = self.visit(target)
            if isinstance(old, Memory) and old.writable:  # NumPy would write to the array.
                raise _renaming(ast.unparse(target))
            self.assign(target, python.operate(self.b, node.op, old, self.visit(node.value)))

    def assign(self, target: ast.expr, item: Any) -> None:
        if isinstance(target, ast.Name):
            old = self.names.get(target.id)
            output = isinstance(old, Memory) and old.writable and old.value.op is None
            if output and isinstance(item, Typed) and not self.depth:
                raise _renaming(target.id)
            self.names[target.id] = item
            self._assignments[target.id] = target
            if isinstance(item, Typed | Memory) and known(item.value) is None:
                item.value.name = item.value.name or target.id
        elif isinstance(target, ast.Subscript):
            access.store(self.b, self.visit(target.value), self.visit(target.slice), item)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, item)
        else:
            raise mistake(SYNTAX, "only a name or an element can be assigned; records never change")

    def _unpack(self, targets: Sequence[ast.expr], item: Any) -> None:
        items = list(item) if isinstance(item, tuple) else None
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and items and len(items) >= len(targets) - 1:
                end = len(items) - (len(targets) - 1 - at)
                items[at:end] = [tuple(items[at:end])]
        if items is None or len(items) != len(targets):
            raise mistake(SHAPE, f"wanted {len(targets)} values to unpack, got {describe(item)}")
        for target, part in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, part)

    def _Assert(self, node: ast.Assert) -> None:
        test = self.condition(self.visit(node.test))
        if not isinstance(test, bool):
            raise mistake(CONTROL, "an assert in a kernel wants a compile-time condition")
        if not test:
            reason = (
                node.msg.value if isinstance(node.msg, ast.Constant) else ast.unparse(node.test)
            )
            raise mistake(ARGUMENT, f"assertion failed: {reason!s}")

    def _Continue(self, node: ast.Continue) -> None:
        self.names[_SKIP] = True

    def _Break(self, node: ast.Break) -> None:
        if self._loops[-1] is None:
            raise mistake(CONTROL, "a parallel loop has no order, so it cannot 'break'")
        self.names |= {_SKIP: True, _STOP: True}

    def _Return(self, node: ast.Return) -> None:
        if None in self._loops:
            raise mistake(CONTROL, "a parallel loop has no order, so it cannot 'return'")
        result = node.value and self.visit(node.value)
        if result is not None and not self.depth:
            raise mistake(CONTROL, "a kernel returns nothing; write its results to an I.Out view")
        self.names |= dict.fromkeys(_RUNNING, True) | {_RESULT: result}

    # Branches

    def _test(self, node: ast.expr) -> bool | Value:
        item = self.visit(node)
        try:
            test = self.condition(item)
        except SourceError as error:
            place(error, self.function.span(node))
            raise
        if isinstance(test, Value) and shape_of(test):
            hint = "use I.select, or I.reduce.any or I.reduce.all"
            message = f"this condition wants a scalar, got {describe(item)}; {hint}"
            raise SourceError(SHAPE, message, self.function.span(node))
        return test

    def _If(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        test = self._test(node.test)
        then, otherwise = (partial(self._block, [*arm, *rest]) for arm in (node.body, node.orelse))
        if isinstance(test, bool):
            (then if test else otherwise)()
        else:
            self._branch(test, then, otherwise)

    def _branch(self, test: Value, *bodies: Callable[[], None]) -> None:
        before, arms, ends = self.names, [], []
        for body in bodies:
            with self.b.inside() as arm:
                self.names = dict(before)
                body()
                arms.append(arm)
                ends.append(self.names)
        join = Join(self.b, test, arms)
        merged = {name: self._merge(join, name, ends) for name in ends[0] | ends[1]}
        join.finish()
        self.names = {name: join.result(item) for name, item in merged.items()}

    def _merge(self, join: Join, name: str, ends: Sequence[dict[str, Any]]) -> Any:
        missing = Unset("is set on only some of the paths to here", self.b.span)
        items = [end.get(name, missing) for end in ends]
        carried = any(loop and name in loop for loop in self._loops)
        try:
            for at, (item, end) in enumerate(zip(items, ends, strict=True)):
                if name == _RESULT:
                    idle = item is missing
                else:  # Nothing reads the variables of a path that has left, but the next trip.
                    left = end[_RETURNED] is True or (end[_SKIP] is True and not carried)
                    idle = left and name not in _RUNNING and item is not items[1 - at]
                if idle:
                    return join.alone(items[1 - at], 1 - at)
            unset = [item for item in items if isinstance(item, Unset)]
            return unset[0] if unset else join.merge(*items)
        except SourceError as error:
            return Unset(error.message, self.b.span)

    # Loops

    def _For(self, node: ast.For) -> None:
        over = self.visit(node.iter)
        if node.orelse:
            raise mistake(SYNTAX, "a loop in a kernel cannot have an 'else'")
        if isinstance(over, Parallel):
            self._parallel(node, over)
        elif isinstance(over, Domain | Enumerated | Reversed):
            self._counted(node, over)
        elif isinstance(over, tuple | range):
            self._unroll(node, tuple(over))
        else:
            wanted = "a domain, a range, I.parallel(...) or a tuple"
            message = f"a loop wants {wanted}, got {describe(over)}"
            raise SourceError(TYPE, message, self.function.span(node.iter))

    def _assigned(self, loop: ast.For | ast.While) -> list[str]:
        """The names that a loop's body may set. An arm that a constant rules out sets none."""
        every = set(_stored(loop))

        def search(nodes: Sequence[ast.stmt]) -> Iterator[str]:
            for node in nodes:
                if isinstance(node, ast.If):
                    test = self._settled(node.test, every)
                    yield from search(node.body if test is not False else ())
                    yield from search(node.orelse if test is not True else ())
                elif isinstance(node, ast.For | ast.While):
                    yield from _stored(node.target) if isinstance(node, ast.For) else ()
                    yield from search(node.body)
                else:
                    yield from _stored(node)

        targets = set(_stored(loop.target)) if isinstance(loop, ast.For) else ()
        return [name for name in dict.fromkeys(search(loop.body)) if name not in targets]

    def _settled(self, test: ast.expr, changing: set[str]) -> bool | None:
        """The outcome of a test, if it is known before a loop starts."""
        for node in ast.walk(test):
            if isinstance(node, ast.Name) and (
                node.id in changing or not is_static(self.names.get(node.id))
            ):
                return None
        try:
            with self.b.inside():
                outcome = self.condition(self.visit(test))
        except SourceError:  # It is reported if the body reaches it.
            return None
        return outcome if isinstance(outcome, bool) else None

    @contextmanager
    def _looping(self, carried: Container[str] | None) -> Iterator[None]:
        self._loops.append(carried)
        yield
        self._loops.pop()

    def _forget(self, node: ast.For | ast.While, names: Sequence[str]) -> None:
        """After a loop, drops its counter, and the `names` that it set but did not carry."""
        for name in (*names, *(_stored(node.target) if isinstance(node, ast.For) else ())):
            self.names[name] = Unset("has no value after the loop that sets it", self.b.span)

    def _parallel(self, node: ast.For, over: Parallel) -> None:
        b, before, assigned = self.b, self.names, self._assigned(node)
        reason = (
            "is set in a parallel loop, whose iterations cannot pass values on; "
            "use an ordered loop, a reduction or an atomic"
        )
        shared = {name: Unset(reason, b.span) for name in assigned if name in before}

        def nest(domains: Sequence[Domain], point: tuple[Typed, ...]) -> None:
            if not domains:
                self.assign(node.target, point if type(over.domains) is tuple else point[0])
                self._block(node.body)
                return
            d = domains[0]
            with b.inside():
                counter = b.argument(INDEX)
                (b.sizes if b.moderate(b.index(d.extent)) else b.naturals).add(counter)
                at = Typed(b.add(d.start, b.mul(counter, d.step)), dtypes.index)
                nest(domains[1:], (*point, at))
                region = b.close()
            b.emit(ops.PARALLEL, (), [region], count=b.index(d.extent))

        self.names = before | shared
        with self._looping(None):
            nest(as_tuple(over.domains), ())
        self.names = dict(before)
        self._forget(node, assigned)
        self.names |= shared

    def _unroll(self, node: ast.For, items: Sequence[Any]) -> None:
        def trip(item: Any) -> None:
            self.assign(node.target, item)
            self._block(node.body)

        with self._looping(self._assigned(node)):
            for item in items:
                self.names[_SKIP] = self.names[_STOP]
                self._unless(_STOP, partial(trip, item))
        self.names[_SKIP] = self.names[_STOP] = self.names[_RETURNED]

    def _trip(self, node: ast.For | ast.While, carried: Carried) -> bool:
        """Builds the body of an ordered loop. Says whether it may end the loop."""
        with self._looping(carried.models):
            self._block(node.body)
        spans = {name: self.function.span(at) for name, at in self._assignments.items()}
        carried.finish(self.names, spans)
        stops = self.names[_STOP] is not False
        if stops:
            for name in (_STOP, _RETURNED, _RESULT):
                carried.add(name, self.names.get(name))
        return stops

    def _after(self, node: ast.For | ast.While, carried: Carried, results: Sequence[Value]) -> None:
        self.names = dict(carried.before)
        self._forget(node, carried.names)
        self.names |= carried.bound(results) | carried.lost
        self.names[_SKIP] = self.names[_STOP] = self.names[_RETURNED]

    def _counted(self, node: ast.For, over: Domain | Enumerated | Reversed) -> None:
        b, d = self.b, over if isinstance(over, Domain) else over.domain
        carried = Carried(b, self.names, self._assigned(node))
        with b.inside() as body:
            counter = b.argument(INDEX)
            if b.natural(d.start):
                (b.sizes if b.moderate(d.stop) else b.naturals).add(counter)
            self.names = carried.enter()
            point: Any = Typed(counter, dtypes.index)
            if isinstance(over, Enumerated):
                ordinal = b.apply("floordivsi", b.sub(counter, d.start), d.step)
                point = Typed(b.add(ordinal, over.first), dtypes.index), point
            elif isinstance(over, Reversed):
                past = d.stop if known(d.step) == 1 else b.add(d.start, b.mul(d.extent, d.step))
                point = Typed(b.sub(b.sub(past, d.step), b.sub(counter, d.start)), dtypes.index)
            self.assign(node.target, point)
            stops = self._trip(node, carried)
        self._after(node, carried, counted_loop(b, d, body, carried, _STOP if stops else None))

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise mistake(SYNTAX, "a loop in a kernel cannot have an 'else'")
        b, carried = self.b, Carried(self.b, self.names, self._assigned(node))
        endless = self._settled(node.test, set(carried.names))
        if endless is False:
            return
        with b.inside() as body:
            self.names = carried.enter()
            stops = self._trip(node, carried)
        if endless and not stops:
            raise mistake(CONTROL, "this loop never ends")

        def test() -> Typed:
            outcome = self._test(node.test)
            value = b.constant(outcome, I1) if isinstance(outcome, bool) else outcome
            return Typed(value, dtypes.bool)

        def going(values: Sequence[Value]) -> Value:
            self.names = carried.inside(values) | carried.lost
            stopped = self.names[_STOP]
            item = self._choose(b.negate(stopped.value), test, lambda: False) if stops else test()
            return typed(b, item).value

        self._after(node, carried, open_loop(b, carried.inits, going, body, carried.nexts))
        if endless and not any(map(_breaks, node.body)):  # The only way out is to return.
            self.names |= dict.fromkeys(_RUNNING, True)


def _renaming(name: str) -> SourceError:
    return mistake(TYPE, f"this would only rename the view; to write to it, set {name}[...]")


def _leaves(statements: Sequence[ast.stmt]) -> bool:
    return bool(statements) and isinstance(statements[-1], _EXITS)


def _breaks(node: ast.stmt) -> bool:
    inner = [*node.body, *node.orelse] if isinstance(node, ast.If) else []
    return isinstance(node, ast.Break) or any(map(_breaks, inner))


def _stored(tree: ast.AST) -> Iterator[str]:
    """The variables that a piece of syntax sets."""
    if isinstance(tree, ast.Name) and isinstance(tree.ctx, ast.Store):
        yield tree.id
    elif isinstance(tree, ast.stmt | ast.Tuple | ast.List | ast.Starred):
        for child in ast.iter_child_nodes(tree):
            yield from _stored(child)
