"""Reads generic MLIR, and holds it to the rules of Weft's dialect at the pinned revision.

Nothing here imports Treadle. An op or a type that has no rule below is refused.
"""

import re
from functools import cache
from typing import NamedTuple

_STRING = r'"(?:[^"\\]|\\..)*"'
_TYPE = rf"!?[\w.]+(?:<(?:{_STRING}|[^<>\"])*>)?"
_TOKEN = re.compile(rf"{_STRING}|array<[^>]*>|\([^)]*\) -> \([^)]*\)|[-+@\w.]+(?: : \w+)?|\S")
_HEAD = re.compile(rf'(?:(%.*?) = )?"([\w.]+)"\(([^)]*)\)(?: <(\{{(?:{_STRING}|[^"])*?\}})>)?')
_TAIL = re.compile(r"(?: (\{.*\}))? : \((.*)\) -> (.*)")

FLOATS = {"f8E4M3FN": 8, "f8E5M2": 8, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
INTEGERS = {"i1": 1, **{f"{sign}i{bits}": bits for sign in "su" for bits in (8, 16, 32, 64)}}
WIDTHS = FLOATS | INTEGERS
_ROOT = '!weft_kernel.domain<"root", 0, -1, 0, "root", "exact">'


class Invalid(Exception):
    pass


class Type(NamedTuple):
    """`axes` has pairs of an identity and an extent."""

    element: str
    axes: tuple = ()
    pointer: bool = False


class Block(NamedTuple):
    args: dict
    ops: list


class Op(NamedTuple):
    name: str
    results: list
    operands: list
    fields: dict
    regions: list
    taken: list
    given: list

    def walk(self):
        yield self
        for block in self.regions:
            for op in block.ops:
                yield from op.walk()


class Number(NamedTuple):
    text: str
    element: str


def need(condition, what):
    if not condition:
        raise Invalid(what)


@cache
def _type(text):
    if found := re.fullmatch(r"!weft_kernel\.pointer<(\w+)>", text):
        need(found[1] in WIDTHS, f"{text} points at no storage scalar")
        return Type(found[1], (), True)
    if found := re.fullmatch(r"!weft_kernel\.value<(\w+), \[(.*)\], \[(.*)\]>", text):
        shape, axes = ([int(n) for n in part.split(",")] for part in found.groups()[1:])
        need(len(shape) == len(axes) == len({*axes}) and min(shape + axes) > 0, f"axes of {text}")
        return Type(found[1], tuple(zip(axes, shape, strict=True)))
    return Type(text)


@cache
def _types(text):
    return [_type(each) for each in re.findall(_TYPE, text)]


def _attribute(tokens):
    token = tokens.pop()
    if token in "[{":
        items = []
        while tokens[-1] not in "]}":
            key = [tokens.pop(), tokens.pop()][0] if token == "{" else None
            items.append((key, _attribute(tokens)))
            if tokens[-1] == ",":
                tokens.pop()
        tokens.pop()
        return dict(items) if token == "{" else [item for _, item in items]
    if token[0] == '"':
        unescape = re.sub(rb"\\(..)", lambda x: bytes([int(x[1], 16)]), token[1:-1].encode())
        return unescape.decode()
    if token.startswith("array<"):
        return [int(n) for n in re.findall(r"-?\d+", token.partition(":")[2])]
    if token in ("true", "false"):
        return Number(str(int(token == "true")), "i1")
    return Number(*token.split(" : ")) if " : " in token else token


def _fields(text):
    return _attribute(_TOKEN.findall(text)[::-1]) if text else {}


def parse(text):
    lines = [line.strip() for line in text.splitlines()[::-1] if not line.startswith("//")]

    def op():
        head = _HEAD.match(line := lines.pop())
        rest, regions = line[head.end() :], []
        while rest in (" ({", "}, {"):
            args = re.findall(rf"(%\w+): ({_TYPE})", lines.pop()) if lines[-1][0] == "^" else []
            regions.append(Block({name: _type(type) for name, type in args}, []))
            while lines[-1][0] != "}":
                regions[-1].ops.append(op())
            rest = lines.pop().removeprefix("})")
        extra, taken, given = _TAIL.fullmatch(rest).groups()
        results, operands = (re.findall(r"%\w+", head[at] or "") for at in (1, 3))
        fields = _fields(head[4]) | _fields(extra)
        return Op(head[2], results, operands, fields, regions, _types(taken), _types(given))

    top = op()
    need(not lines, "text after the module")
    return top


def verify(top):
    for module in top.regions[0].ops:
        ops = module.regions[0].ops
        if any(op.name == "weft_kernel.kernel" for op in ops):
            need(len(ops) == 1, "a callable module holds exactly one kernel")
            _kernel(ops[0])


def _kernel(op):
    fields, (body,) = op.fields, op.regions
    names = {"sym_name", "arg_names", "arg_access", "arg_alias_sets", "shape_symbols", "source"}
    need(set(fields) == names, "a kernel's attributes")
    need(len({*fields["arg_names"]} - {""}) == len(body.args), "distinct argument names")
    rows = zip(body.args.values(), fields["arg_access"], fields["arg_alias_sets"], strict=True)
    for type, access, alias_set in rows:
        if type.pointer:
            need(access in ("read", "write", "readwrite") and alias_set >= 0, "a pointer's access")
        else:
            need((access, alias_set) == ("none", -1), "a scalar has no access or alias set")
            need(not type.axes and type.element[:2] != "f8", "an argument that no call can pass")
    roots = [each for each in op.walk() if each.name == "weft_kernel.root_domain"]
    need(len(roots) == 1, "exactly one root domain")
    _block(body, {}, ["weft_kernel.return"], in_helper=False)
    access = dict(zip(body.args, fields["arg_access"], strict=True))
    for each in op.walk():
        kind = each.name.removeprefix("weft_kernel.pointer_")
        if kind == "cast":
            access[each.results[0]] = access[each.operands[0]]
        elif wanted := {"load": "read", "store": "write", "atomic": "readwrite"}.get(kind):
            need(wanted in access[each.operands[0]], f"{wanted} against an argument's access")


_ENDS = {
    "scf.for": ["scf.yield"],
    "scf.if": ["scf.yield"] * 2,
    "scf.while": ["scf.condition", "scf.yield"],
    "weft_kernel.helper": [None],
    "weft_kernel.reduce_region": ["weft_kernel.reduce_yield"],
    "weft_kernel.scan": ["weft_kernel.scan_yield"],
}
_TERMINATORS = {"weft_kernel.return", *(end for ends in _ENDS.values() for end in ends)}


def _block(block, outer, end, in_helper):
    known = {**outer, **block.args}
    ends = [op.name for op in block.ops if op.name in _TERMINATORS]
    need(ends == end and (not end or block.ops[-1].name == end[0]), f"a block must end in {end}")
    for op in block.ops:
        need([known.get(name) for name in op.operands] == op.taken, f"operands of {op.name}")
        for type in (*op.given, *block.args.values()):
            need(type.element in (*WIDTHS, "index", _ROOT), f"{type.element} is no type of Weft's")
        need(len(op.regions) == len(_ENDS.get(op.name, ())), f"regions of {op.name}")
        for inner, last in zip(op.regions, _ENDS.get(op.name, ()), strict=True):
            isolated = op.name in ("weft_kernel.reduce_region", "weft_kernel.scan")
            helper = in_helper or op.name == "weft_kernel.helper"
            _block(inner, {} if isolated else known, [last] if last else [], helper)
        if op.name == "weft_kernel.helper_return":
            need(in_helper and not op.operands, "helper_return outside a helper")
        elif op.name not in _TERMINATORS:
            need(op.name in _RULES, f"{op.name} is outside the dialect")
            rule, fields = _RULES[op.name]
            need(set(op.fields) == fields, f"attributes of {op.name}")
            numbers = op.taken[op.name.startswith("weft_kernel.pointer_") :]
            need(not any(type.pointer for type in numbers), f"a pointer in {op.name}")
            need(rule(op, *op.taken, **op.fields), f"types of {op.name}: {op.taken}, {op.given}")
        need(known.keys().isdisjoint(op.results), "a name is defined twice")
        known.update(zip(op.results, op.given, strict=True))


_RULES = {}


def _rule(*names):
    def register(rule):
        code = rule.__code__
        fields = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        for name in names:
            _RULES[name if "." in name else f"weft_kernel.{name}"] = rule, set(fields)

    return register


def _broadcast(*types):
    """Axes in order of first appearance, which agree on their extents."""
    axes = tuple(dict.fromkeys(axis for type in types for axis in type.axes))
    need(len(dict(axes)) == len(axes), "two extents for one axis")
    return axes


def _args(block):
    return list(block.args.values())


def _ends(block):
    return block.ops[-1].taken


@_rule("root_domain")
def _(op):
    return op.given == [Type(_ROOT)]


@_rule("constant", "arith.constant")
def _(op, *, value):
    signless = value.element[:2] not in ("si", "ui")
    return op.given == [Type(value.element)] and signless == (op.name == "arith.constant")


@_rule("iota")
def _(op, *, start, end):
    ((element, ((_, extent),), _),) = op.given
    return element[0] == "u" and extent == int(end.text) - int(start.text)


@_rule("new")
def _(op, x, *, initialized):
    return initialized.text == "1" and not x.axes and x.element == op.given[0].element


@_rule("unary")
def _(op, x, *, kind):
    real = kind in ("exp", "exp2", "sqrt", "rsqrt", "log") and x.element in FLOATS
    return op.given == [x] and (real or kind in ("neg", "abs"))


@_rule("binary")
def _(op, x, y, *, kind):
    own = "maximum minimum" if x.element in FLOATS else "mod and or xor shl shr"
    known = kind in f"add sub mul div max min {own}".split()
    return known and x.element == y.element and op.given == [Type(x.element, _broadcast(x, y))]


@_rule("compare")
def _(op, x, y, *, predicate):
    known = predicate in ("eq", "ne", "lt", "le", "gt", "ge")
    return known and x.element == y.element and op.given == [Type("i1", _broadcast(x, y))]


@_rule("select")
def _(op, test, x, y):
    result = Type(x.element, _broadcast(x, y, test))
    return test.element == "i1" and x.element == y.element and op.given == [result]


def _converts(op, x):
    """The widths before and after a conversion, which keeps the axes."""
    need(op.given[0].axes == x.axes, "a conversion keeps its axes")
    return WIDTHS.get(x.element), WIDTHS.get(op.given[0].element)


@_rule("cast")
def _(op, x):
    return _converts(op, x) and op.given != [x]


@_rule("bitcast")
def _(op, x):
    before, after = _converts(op, x)
    return before == after and before >= 8


@_rule("widen")
def _(op, x):
    before, after = _converts(op, x)
    return after > before


@_rule("narrow")
def _(op, x, *, rounding, saturate):
    before, after = _converts(op, x)
    evaluated = "rne" if op.given[0].element in FLOATS else "rtz"  # Weft has more modes.
    return after < before and rounding == evaluated and saturate.text == "0"


@_rule("reshape")
def _(op, x, *, order):
    (result,), extents = op.given, dict(x.axes)
    same = sorted(order) == sorted(extents) and result.element == x.element
    return same and [extents[axis] for axis in order] == [n for _, n in result.axes]


@_rule("extract")
def _(op, x, index, *, selectors):
    gathers = selectors == ["gather"] and index.axes and index.element[0] == "u"
    chosen = gathers or (selectors == ["index"] and index == Type("index"))
    return chosen and len(x.axes) == 1 and op.given == [Type(x.element, index.axes)]


def _without(x, axis):
    at = int(axis.text)
    need(0 <= at < len(x.axes), "an axis outside the rank")
    return Type(x.element, x.axes[:at] + x.axes[at + 1 :])


@_rule("reduce")
def _(op, x, *, kind, axis):
    return kind in ("add", "max", "min") and op.given == [_without(x, axis)]


def _combines(op):
    (body,), scalars = op.regions, [Type(x.element) for x in op.taken]
    allowed = (
        "constant",
        "unary",
        "binary",
        "compare",
        "select",
        "cast",
        "bitcast",
        "widen",
        "narrow",
    )
    pure = all(x.name.partition(".")[2] in allowed and not x.given[0].axes for x in body.ops[:-1])
    alike = len({x.axes for x in op.taken}) == 1
    return pure and alike and _args(body) == scalars * 2 and _ends(body) == scalars


@_rule("reduce_region")
def _(op, *inputs, axis):
    return _combines(op) and op.given == [_without(x, axis) for x in inputs]


@_rule("scan")
def _(op, *inputs, axis, reverse):
    forward = reverse.text == "0"
    return _combines(op) and _without(inputs[0], axis) and op.given == op.taken and forward


@_rule("outer_contract")
def _(op, x, y, *, over, acc_type):
    free = tuple(axis for axis in _broadcast(x, y) if axis[0] not in over)
    shared = dict(x.axes).keys() & dict(y.axes).keys()
    return over and sorted(shared) == sorted(over) and op.given == [Type(acc_type, free)]


def _accesses(base, offsets, mask, value):
    typed = base.pointer and base.element == value.element and mask.element == "i1"
    return typed and offsets.element == "si64" and offsets.axes == mask.axes == value.axes


@_rule("pointer_load")
def _(op, base, offsets, mask, other):
    return _accesses(base, offsets, mask, other) and op.given == [other]


@_rule("pointer_store")
def _(op, base, offsets, mask, value):
    return _accesses(base, offsets, mask, value) and not op.given


@_rule("pointer_cast")
def _(op, base):
    return base.pointer and op.given[0].pointer and len({*_converts(op, base)}) == 1


@_rule("pointer_atomic")
def _(op, base, offsets, mask, value, expected, *, kind, ordering, scope):
    own = "fadd" if value.element in FLOATS else "add and or xor min max umin umax"
    known = kind in f"xchg cas {own}".split() and scope in ("cta", "gpu", "sys")
    known &= ordering in ("relaxed", "acquire", "release", "acq_rel")
    typed = _accesses(base, offsets, mask, value) and op.given == [value] == [expected]
    return known and typed and WIDTHS[value.element] >= 16


@_rule("helper")
def _(op, *, name, noinline):
    returns = op.regions[0].ops[-1].name == "weft_kernel.helper_return"
    return name and returns and not op.given and not op.regions[0].args


@_rule("scf.if")
def _(op, test):
    return test == Type("i1") and all(not x.args and _ends(x) == op.given for x in op.regions)


@_rule("scf.for")
def _(op, *operands):
    (body,), index = op.regions, [Type("index")]
    carried = _args(body) == index + op.given and _ends(body) == op.given
    return carried and op.taken == index * 3 + op.given


@_rule("scf.while")
def _(op, *inits):
    before, after = op.regions
    onward = _ends(before) == [Type("i1"), *op.given] and _args(after) == op.given
    return onward and _args(before) == _ends(after) == op.taken
