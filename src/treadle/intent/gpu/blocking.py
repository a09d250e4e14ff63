"""Chooses block sizes: from a table by the kernel's structure, and from the classes of its sizes.

The columns of a configuration are these. One that a row leaves out is chosen for the call.

    block     the elements of a pointwise tile, and of the rows that share an instance
    chunk     the elements that one trip of a reduction or a scan takes
    whole     the most elements in a fragment that holds all of an axis
    square    the side of a tile whose views run along different axes
    rows, columns, depth   the tile of a product; a sum no longer than `shallow` has no loop
    group     the row tiles that go through the column tiles together
    slice     the length of a fold's slices, if it has products
    warps, stages   passed on to the provider

`settings` adds what follows from the kernel alone: the `least` block that holds an axis, whether
to ask if sizes are `even` multiples of their blocks, the least block that is worth having
`unmasked` in any case, and the `width` of a product's operands.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.aggregates import DOT_SIDE, IRREGULAR, dot_type
from treadle.intent.gpu.construction import Construction
from treadle.intent.gpu.fragments import Fragment, volume
from treadle.intent.gpu.memory import context_lanes
from treadle.intent.gpu.narrowing import is_comparison
from treadle.intent.gpu.sizes import power_of_two
from treadle.intent.gpu.structure import Extent, Label, is_view, shape_of
from treadle.intent.gpu.survey import Product, Survey, summed_extents
from treadle.intent.kir import ops as kir
from treadle.ir.core import Op
from treadle.loom.types import F64, element_of
from treadle.support.errors import Error

Config = Mapping[str, int]

_PLAIN = {"block": 1024, "chunk": 4096, "whole": 8192, "square": 64, "least": 2, "even": 0}
# One instance fills a processor, so that the rows which are under way stay in the cache.
_LONG_ROWS = {"chunk": 16384, "warps": 32}
_PRODUCT = ("rows", "columns", "depth", "warps", "stages")
_FOLD = ("rows", "slice", "warps", "stages")
# By the bytes of an operand, 4 standing for more too. The first that fits the hardware leads.
_PRODUCTS = {
    1: [(128, 256, 128, 8, 3), (128, 128, 64, 4, 3), (256, 128, 128, 8, 3), (64, 128, 64, 4, 4)],
    2: [(128, 256, 64, 8, 3), (128, 128, 32, 4, 3), (256, 128, 64, 8, 3), (128, 128, 64, 4, 4),
        (128, 256, 64, 8, 4), (64, 128, 64, 4, 4), (64, 64, 32, 4, 4)],
    4: [(128, 128, 16, 8, 3), (64, 64, 16, 4, 3), (128, 64, 16, 4, 3), (64, 64, 32, 4, 2)],
}  # fmt: skip
_FOLDS = {
    2: [(128, 64, 8, 3), (64, 32, 4, 2), (128, 128, 8, 2), (64, 64, 4, 3), (128, 32, 8, 3)],
    4: [(64, 32, 8, 2), (32, 16, 4, 2), (32, 32, 8, 2), (64, 64, 8, 2)],
}
# Ever less for each thread, by whether the products are in a fold and whether they are of f32.
_LIGHTER: dict[tuple[bool, bool], list[tuple[int, ...]]] = {
    (False, False): [(128, 128, 64, 8), (128, 128, 32, 8), (128, 64, 32, 8), (64, 64, 32, 8)],
    (False, True): [(64, 64, 16, 8), (32, 32, 16, 8)],
    (True, False): [(128, 32, 8), (64, 32, 8), (32, 16, 8)],
    (True, True): [(32, 16, 8), (16, 16, 8)],
}
_STREAMS = [
    {"block": 512, "chunk": 2048, "square": 32},
    {"block": 2048, "chunk": 8192, "warps": 4},
    {"block": 4096, "chunk": 16384, "whole": 16384, "square": 128},
    {"block": 256, "chunk": 1024, "whole": 4096, "square": 32},
]
_COLUMNS = {*_PLAIN, *_PRODUCT, *_FOLD, "group", "shallow"} - {"least", "even"}
_LARGEST = 1 << 15
_LIMITS = {"block": _LARGEST, "chunk": _LARGEST, "whole": _LARGEST, "warps": 32}
_FEATURES = 128  # What the table takes a fold's other axes to be, in judging shared memory.
_SEGMENTS = 32  # A block has at most this many runs of elements that lie side by side.
_SMALL = 64  # A side of a product's tile shrinks no further than this.
_HELD = 4096  # The elements of sums that a warp has registers for.
_ROW = 512  # A block of narrow numbers from this length on is held up by arithmetic, masks too.
_UNKNOWN = 128  # The most for an inner axis that may, for all that is known, be short.
_STATE = 32  # The columns of a region scan's state that one instance has.
_SERIAL = 128  # The tile of an instance that runs a loop of the author's.


class Cut(NamedTuple):
    """Axes taken as one, in tiles of `size`. Tiles of `paired` cuts make a product's result.

    The grid takes a cut `backwards` if its later tiles have more to do, so that they start first.
    """

    labels: tuple[Label, ...]
    size: int
    paired: bool = False
    backwards: bool = False


def _rows(kernel: Op, capabilities: gpu.Capabilities) -> tuple[list[dict[str, int]], int]:
    """The table for a kernel, and the bytes of its products' operands, if it has any."""
    ops = list(kernel.walk())
    products = [op for op in ops if op.kind is kir.CONTRACT and _has_two_sides(op, ops)]
    width = max((x.bytes for op in products if (x := dot_type(op, capabilities))), default=0)
    if not width:
        return [{}, *_STREAMS], 0
    if _has_fold(kernel):
        rows = [dict(zip(_FOLD, row, strict=True)) for row in _FOLDS[4 if width > 2 else 2]]
        needs = [(row["rows"] + 2 * row["slice"] * row["stages"]) * _FEATURES for row in rows]
    else:
        rows = [dict(zip(_PRODUCT, row, strict=True)) for row in _PRODUCTS[min(width, 4)]]
        needs = [(row["rows"] + row["columns"]) * row["depth"] * row["stages"] for row in rows]
        for row in rows:  # Several sums must share the registers.
            while products[1:] and _held(row) * len(products) > _HELD and row["columns"] > _SMALL:
                row["columns"] //= 2
    fitting = [
        row for row, n in zip(rows, needs, strict=True) if n * width <= capabilities.shared_bytes
    ]
    return fitting or rows[1:2], width


def product_widths(kernel: Op) -> list[int]:
    """The bits of each product's operands."""
    return [op["lhs"].type.element.bits for op in kernel.walk() if op.kind is kir.CONTRACT]


def lighter(kernel: Op) -> list[dict[str, int]]:
    """The configurations to try in turn if a product's tiles spill, or do not fit the chip."""
    widths, in_fold = product_widths(kernel), _has_fold(kernel)
    rows = _LIGHTER[in_fold, max(widths) > 16] if widths else []
    columns = (_FOLD if in_fold else _PRODUCT)[:-1]  # The stages stay the default ones.
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _has_fold(kernel: Op) -> bool:
    return any(op.kind in (kir.REGION_FOLD, kir.REGION_SCAN) for op in kernel.walk())


def _held(row: Config) -> int:
    return row["rows"] * row["columns"] // row["warps"]


def _has_two_sides(op: Op, ops: Sequence[Op]) -> bool:
    paired = len(op["reduce"]) + len(op["batch"])
    sides = sum(len(shape_of(operand)) > paired for operand in op.operands)
    return sides + sum(each.kind is kir.PARALLEL for each in ops) >= 2


def _revisited(kernel: Op) -> list[Extent]:
    """The axes that a kernel goes along more than once, so that holding all of one saves reads."""
    passes: Counter[Extent] = Counter()
    for op in kernel.walk():
        if op.kind in (kir.REDUCE, kir.CONTRACT):
            passes.update(set(summed_extents(op)))
    stored = {n for op in kernel.walk() if op.kind is kir.STORE for n in shape_of(op["value"])}
    return [extent for extent, count in passes.items() if count + (extent in stored) > 1]


def adapt_to_rows(c: Construction, config: Config) -> None:
    """Changes the default settings for rows that are read twice and that no fragment holds."""
    kernel, structure = c.structure.kernel, c.structure
    if config or "width" in c.config:
        return
    views = [x for x in kernel.regions[0].entry.args if structure.unit.get(x) is not None]
    rows = {shape_of(view)[structure.unit[view] or 0] for view in views}
    lengths = [c.extent(extent) for extent in _revisited(kernel) if extent in rows]
    if any(c.sizes.ask(c.b.compare("sgt", length, c.config["whole"])) for length in lengths):
        c.config = {**c.config, **_LONG_ROWS}


def candidates(kernel: Op, capabilities: gpu.Capabilities | None = None) -> list[dict[str, int]]:
    """Configurations worth timing, the default first."""
    return [{}, *_rows(kernel, capabilities or gpu.Capabilities())[0][1:]]


def settings(
    kernel: Op, capabilities: gpu.Capabilities, config: Config, general: bool
) -> dict[str, int]:
    """Every column. Unless the configuration gives a product's tile, it may `shrink`.

    A `general` program has smaller tiles, since its masks and addresses take registers too.
    """
    for name, number in config.items():
        if name not in _COLUMNS:
            raise Error(f"error: a GPU configuration has no '{name}'; it has {sorted(_COLUMNS)}")
        free, most = name in ("stages", "group"), _LIMITS.get(name, 512)
        if not 1 <= number <= most or not (free or number == power_of_two(number)):
            wanted = "a number" if free else "a power of two"
            raise Error(f"error: '{name}' must be {wanted} from 1 to {most}, not {number}")
    (row, *_), width = _rows(kernel, capabilities)
    if general and "columns" in row:
        row |= {"columns": min(row["columns"], 128), "depth": min(row["depth"], 32)}
    found = dict(_PLAIN)
    views = filter(is_view, kernel.regions[0].entry.args)
    _, widest = max(((len(shape_of(x)), x.type.element.bytes) for x in views), default=(0, 4))
    found["block"] *= 2 if widest <= 2 else 1
    found["unmasked"] = _ROW if widest <= 2 and _revisited(kernel) else 2 * _LARGEST
    if _revisited(kernel):
        sums = [op.result.type for op in kernel.walk() if op.kind in (kir.REDUCE, kir.CONTRACT)]
        found["whole"] = _LARGEST // (2 if F64 in map(element_of, sums) else 1)
    found |= {"rows": 64, "columns": 64, "depth": 32, "shallow": 64, "group": 8}
    if width:
        found["width"] = width
        found |= {"whole": _LARGEST, "least": DOT_SIDE, "even": 1, "shrink": int(not config)}
        found |= {"shallow": 256, "depth": 32} if "slice" in row else {"shallow": row["depth"]}
    return {**found, **row, **config}


def cuts_of(c: Construction, axes: Sequence[Label], survey: Survey, grid: bool) -> list[Cut]:
    """Blocks for some axes of a workset, outermost first: across instances, or within one."""
    sides = (_sides(c, survey, product, axes) for product in survey.products)
    rows, columns = max(sides, key=lambda pair: sum(map(bool, pair)), default=((), ()))
    if rows or columns:
        return _product_cuts(c, axes, survey, rows, columns, grid)
    config, contiguous = c.config, survey.contiguous(axes)
    outer, inner = volume(context_lanes(c)), _inner_volume(c, axes, survey)
    if axes[0] in survey.repeating and (size := _fit(c, axes[0].extent, config["whole"] // outer)):
        return [Cut((axes[0],), size)]
    most = config["block"] if grid else config["chunk"]
    room = (min(most, _SERIAL) if survey.loops and inner == 1 and grid else most) // outer // inner
    if len(axes) > 1 and inner == 1 and c.capabilities.flat_views and survey.is_flat(axes):
        return [Cut(tuple(axes), max(room, 1))]
    wide = max(config["chunk"] // outer, 1)
    if len(contiguous) > 1 and inner == 1 and not survey.loops:
        room = min(config["square"] ** 2, wide)
    elif contiguous:
        room = max(room, min(config["block"] // _SEGMENTS, wide))
    order, sizes = list(dict.fromkeys([*contiguous, *reversed(axes)])), {}
    for label in order:
        size = max(room, 1)
        if label is not order[-1] and c.extent(label.extent).hint is None:
            size = min(size, _UNKNOWN)
        if label in contiguous[:-1]:
            size = min(size, config["square"])
        if not grid and not label.counter and label is order[-1] and len(order) == 1:
            size = _fit(c, label.extent, config["whole"] // outer // inner) or size
        if label is not order[-1] or isinstance(label.extent, int):
            size = _fit(c, label.extent, size) or size
        sizes[label], room = size, room // size
    return [Cut((label,), sizes[label]) for label in reversed(order)]


def _fit(c: Construction, extent: Extent, limit: int) -> int | None:
    if extent == 1:
        return 1
    return c.sizes.fit(c.extent(extent), limit, c.config["least"]) if limit > 1 else None


def _inner_volume(c: Construction, axes: Sequence[Label], survey: Survey) -> int:
    """About how many elements the largest tensor has for each position of the axes."""
    taken = Counter(label.extent for label in (*axes, *c.bound) if not label.loop)
    limit = c.config["chunk"]

    def length(extent: Extent) -> int:
        return (_fit(c, extent, limit) or limit) if c.structure.is_early(extent) else IRREGULAR

    rests = [list((Counter(shape) - taken).elements()) for shape in survey.shapes]
    return max((prod(map(length, rest)) for rest in rests), default=1)


def _sides(
    c: Construction, survey: Survey, product: Product, axes: Sequence[Label]
) -> tuple[tuple[Label, ...], tuple[Label, ...]]:
    """The axes that a product of matrices has as its rows, and as its columns."""
    op, sides = product.op, []
    loops = {label: label.loop for label in axes} | survey.loop_labels(op)
    for labels, (own, other) in zip(product[1:], (op.operands, op.operands[::-1]), strict=True):
        varying = {x: c.structure.varying(loop) for x, loop in loops.items() if loop}
        moving = [x for x in axes if own in varying.get(x, ()) and other not in varying[x]][-1:]
        if not (labels or moving) or not c.config["even"] or not dot_type(op, c.capabilities):
            return (), ()
        sides.append(tuple(x for x in axes if x in labels) if labels else tuple(moving))
    return sides[0], sides[1]


def _product_cuts(
    c: Construction,
    axes: Sequence[Label],
    survey: Survey,
    rows: tuple[Label, ...],
    columns: tuple[Label, ...],
    grid: bool,
) -> list[Cut]:
    b, config = c.b, c.config
    sizes = [max(config[name], DOT_SIDE) for name in ("rows", "columns")]
    if survey.sliced and len(columns) == 1:
        # Each tile of the columns would compute the slices' other products again.
        fitting = _fit(c, columns[0].extent, 2 * _FEATURES) or sizes[1]
        sizes[1] = _STATE if survey.ordered else fitting
        sizes[0] = max(sizes[0] // max(sizes[1] * config["width"] // (2 * _FEATURES), 1), DOT_SIDE)
    sides, room = [rows, columns], config["whole"] // volume(context_lanes(c))
    for at, side in enumerate(sides):
        last = [c.extent(label.extent) for label in side[1:][-1:]]
        if last and c.sizes.ask(b.compare("sge", last[0], 4 * sizes[at])):
            sides[at] = side = side[-1:]  # It is long enough alone, and so stays a box.
        fitted = c.sizes.fit(_length(c, side), sizes[at], DOT_SIDE) or sizes[at]
        sizes[at] = min(fitted, max(room, 1)) if side else 1
        room //= sizes[at]
    others = [label for label in axes if label not in sides[0] + sides[1]]
    # A fold's columns never shrink, since each of their tiles would repeat work.
    shrinks = grid and config["shrink"] and not (survey.sliced and sizes[1] > _SMALL)
    while shrinks and max(sizes) > _SMALL:
        counts = [b.tiles(_length(c, x), b.constant(n)) for x, n in zip(sides, sizes, strict=True)]
        count = b.product([_length(c, others), *counts])
        if not c.sizes.ask(b.compare("slt", count, c.capabilities.processors * 3 // 4)):
            break
        sizes[sizes[1] >= sizes[0]] //= 2
    folds = [op for op in survey.steps if op.kind is kir.REGION_FOLD]
    narrowed = any(is_comparison(op) for fold in folds for op in fold.regions[0].entry.ops)
    paired = all(sides) and not survey.sliced
    cuts = [Cut(sides[0], sizes[0], paired, narrowed), Cut(sides[1], sizes[1], paired)]
    return [*(Cut((label,), 1) for label in others), *(cut for cut in cuts if cut.labels)]


def _length(c: Construction, labels: Sequence[Label]) -> Fragment:
    return c.b.product(c.extent(label.extent) for label in labels)
