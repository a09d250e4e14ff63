"""The `vector` dialect: several elements, in row-major order, held by one work-item."""

from treadle.ir.table import row
from treadle.loom.dialects.lanewise import twins
from treadle.loom.dialects.vocabulary import (
    ATOMIC,
    ATOMIC_KIND,
    COMBINING,
    ELEMENT,
    EXCHANGE,
    FAST,
    FAST_FLAGS,
    HINTS,
    TILE_SHAPE,
    VOLATILE,
    WHERE,
)

_MAPS = "%source : T(source) -> T(result)"
_CAST = " %input : T(input) to T(result)"
_FOLD = f"<{COMBINING}(?, {FAST_FLAGS}?)> %input, %init"
_DOT = "%lhs, %rhs, %acc : T(lhs), T(rhs), T(result)"
_ROLE = "<$role:lhs|rhs|init|result>"
_USING = "(? using $using:using?)"
_SCATTERED = f"{ELEMENT}[%offsets]"
_MASKED_LOAD = f" {ELEMENT}, %mask, %passthrough {HINTS} : T(view), T(mask), T(result)"
_MASKED_STORE = f" %value, {ELEMENT}, %mask {HINTS} : T(value), T(view), T(mask)"
_UPDATE = f"{ATOMIC_KIND} %value, {_SCATTERED}"

# Types and phrases of the examples.
_F4, _I4, _M4, _O4 = (f"vector<4x{element}>" for element in ("f32", "i32", "i1", "index"))
_ROW, _GRID = "view<64xf32>", "vector<2x4xf32>"
_COUNTED = "%p, %counts[%i][%offsets]"
_RELAXED = f"{{ordering = relaxed, scope = device}} : {_I4}, view<64xi32>, {_O4}"

ROWS = [
    *twins("vector"),
    # Building
    row("vector.constant", " $value:literal : T(result)",
        "A vector with one number throughout.",
        f"%zeros = vector.constant 0.0 : {_F4}"),
    row("vector.poison", " : T(result)",
        "A vector that the program promises not to depend on. Treadle gives zeros.",
        f"%unset = vector.poison : {_F4}"),
    row("vector.empty", " : T(result)",
        "A vector of no elements.",
        "%none = vector.empty : vector<0xf32>"),
    row("vector.splat", " %scalar : T(result)",
        "A vector with one value throughout.",
        f"%copies = vector.splat %x : {_F4}"),
    row("vector.from_elements", " %elements... : T(result)",
        "A vector of the listed scalars.",
        "%pair = vector.from_elements %x, %y : vector<2xf32>"),
    row("vector.iota", " %base step %step : T(result)",
        "Element i is `base + i * step`.",
        f"%ramp = vector.iota %i step %j : {_O4}"),
    row("vector.mask.range",
        " [%lower_bound to %upper_bound step %step] : T(lower_bound) -> T(result)",
        "Element i says whether `lower_bound + i * step` is below `upper_bound`, read as signed.",
        f"%inside = vector.mask.range [%i to %n step %j] : index -> {_M4}"),
    # Moving elements
    row("vector.broadcast", f" {_MAPS}",
        "Repeats a vector along new leading axes, and along its axes of extent 1.",
        f"%rows = vector.broadcast %v : {_F4} -> {_GRID}"),
    row("vector.extract", " %source$indices:indices : T(source) -> T(result)",
        "The element, or the smaller vector, at the given leading indices.",
        f"%third = vector.extract %v[2] : {_F4} -> f32"),
    row("vector.insert", " %value into %dest$indices:indices : T(value), T(result)",
        "A copy of `dest` with the element or smaller vector at the leading indices replaced.",
        f"%changed = vector.insert %x into %v[2] : f32, {_F4}"),
    row("vector.slice", " %source$offsets:indices : T(source) -> T(result)",
        "A window of the same rank that starts at the given offsets.",
        f"%upper = vector.slice %v[2] : {_F4} -> vector<2xf32>"),
    row("vector.concat", "<$axis:int> %inputs... : T(inputs) -> T(result)",
        "Joins vectors along an axis.",
        f"%joined = vector.concat<0> %u, %v : {_F4}, {_F4} -> vector<8xf32>"),
    row("vector.transpose", f"<$permutation:ints> {_MAPS}",
        "Axis i of the result is axis `permutation[i]` of the source.",
        f"%turned = vector.transpose<[1, 0]> %grid : {_GRID} -> vector<4x2xf32>"),
    row("vector.shuffle", "<$source_lanes:ints> %source : T(result)",
        "Element i of the result is element `source_lanes[i]` of the source.",
        f"%reversed = vector.shuffle<[3, 2, 1, 0]> %v : {_F4}"),
    row("vector.interleave", "<$axis:int> %even, %odd : T(even), T(odd) -> T(result)",
        "Takes positions along an axis from the two vectors in turn.",
        f"%woven = vector.interleave<0> %u, %v : {_F4}, {_F4} -> vector<8xf32>"),
    row("vector.deinterleave", "<$axis:int> %source : T(source) -> T(results)",
        "The even and the odd positions along an axis.",
        f"%even, %odd = vector.deinterleave<0> %v : {_F4} -> vector<2xf32>, vector<2xf32>"),
    row("vector.table.lookup", " %table[%indices] : T(table), T(indices) -> T(result)",
        "The element of `table` at each index.",
        f"%found = vector.table.lookup %acc[%p] : vector<8xf32>, {_I4} -> {_F4}"),
    row("vector.table.quantize",
        " %input, %thresholds {nan:zero|max, tie:lower|upper}"
        " : T(input), T(thresholds) -> T(result)",
        "The bin of each element among rising thresholds. `tie` says which bin an element equal to "
        "a threshold takes, and `nan` which one NaN does.",
        f"%bins = vector.table.quantize %v, %acc {{nan = zero, tie = lower}} : {_F4}, vector<8xf32>"
        " -> vector<4xi8>"),
    # Element by element
    row("vector.select", " %condition, %true_value, %false_value : T(result)",
        "Chooses each element by a mask.",
        f"%mixed = vector.select %mask, %u, %v : {_F4}", lanewise="select"),
    row("vector.index_cast", _CAST,
        "`index.cast` on each element.",
        f"%positions = vector.index_cast %p : {_I4} to {_O4}", lanewise="index_cast"),
    row("vector.bitfield.insert",
        " %field into %base {offset:int, width:int} : T(field), T(result)",
        "`base` with its `width` bits from bit `offset` up replaced by the low bits of `field`.",
        f"%merged = vector.bitfield.insert %p into %q {{offset = 4, width = 4}} : {_I4}, {_I4}",
        lanewise="bitfield.insert"),
    # Bits
    row("vector.bitcast", _CAST,
        "The same bits, little-endian, as a vector of another shape or element type.",
        f"%octets = vector.bitcast %p : {_I4} to vector<16xi8>"),
    row("vector.bitpack", f"<$width:int> {_MAPS}",
        "Packs the low `width` bits of each element into a little-endian stream.",
        f"%packed = vector.bitpack<4> %p : {_I4} -> vector<2xi8>"),
    *(row(f"vector.bitunpack{letter}", f"<$width:int> {_MAPS}",
          f"Cuts a little-endian stream into fields of `width` bits, widened with {filling}.",
          f"%nibbles = vector.bitunpack{letter}<4> %bytes : vector<16xi8> -> vector<32xi8>")
      for letter, filling in (("u", "zeros"), ("s", "their sign"))),
    # Folding
    row("vector.reduce", f"{_FOLD} : T(input), T(result)",
        "Combines every element into `init`, in order unless `reassoc` is given.",
        f"%total = vector.reduce<addf> %v, %x : {_F4}, f32"),
    row("vector.reduce.axes", f"{_FOLD} axes $axes:ints : T(input), T(result)",
        "Combines along the listed axes into `init`, which has the shape of those that remain.",
        f"%totals = vector.reduce.axes<addf> %grid, %v axes [0] : {_GRID}, {_F4}"),
    row("vector.dotf", f"{FAST} %lhs, %rhs, %init : T(lhs), T(rhs), T(result)",
        "Adds each product to `init` in order, with fused multiply-adds.",
        f"%dot = vector.dotf %u, %v, %x : {_F4}, {_F4}, f32"),
    row("vector.dot2f", f" {_DOT}",
        "Adds each two adjacent `f16` or `bf16` products to an `f32` element.",
        "%dots = vector.dot2f %halves, %halves, %acc : vector<16xf16>, vector<16xf16>, "
        "vector<8xf32>"),
    row("vector.dot4i", f"<$kind:s8s8|u8s8|s8u8|u8u8> {_DOT}",
        "Adds each four adjacent `i8` products to an `i32` element. `kind` says which sides are "
        "signed.",
        f"%dots = vector.dot4i<u8s8> %bytes, %bytes, %p : vector<16xi8>, vector<16xi8>, {_I4}"),
    row("vector.dot8i4", "<$kind:s4s4|u4s4|s4u4|u4u4> %lhs, %rhs, %acc : T(result)",
        "Adds the products of the eight 4-bit fields of two `i32` elements to a third.",
        f"%dots = vector.dot8i4<u4s4> %p, %q, %p : {_I4}"),
    row("vector.dot4f8", "<$kind:fp8bf8|bf8fp8|fp8fp8|bf8bf8> %lhs, %rhs, %acc : T(lhs), T(result)",
        "Adds the products of the four 8-bit floats in two `i32` elements to an `f32`. `fp8` is "
        "`f8E4M3` and `bf8` is `f8E5M2`.",
        f"%dots = vector.dot4f8<fp8bf8> %p, %q, %v : {_I4}, {_F4}"),
    # Memory
    row("vector.load", f"{VOLATILE} {ELEMENT} {HINTS} : T(view) -> T(result)",
        "Reads a box of elements. Its axes lie along the view's last axes, from the given element.",
        f"%items = vector.load %row[%i] : {_ROW} -> {_F4}", effect="read"),
    row("vector.store", f"{VOLATILE} %value, {ELEMENT} {HINTS} : T(value), T(view)",
        "Writes a box of elements.",
        f"vector.store %v, %row[%i] : {_F4}, {_ROW}", effect="write"),
    row("vector.load.mask", _MASKED_LOAD,
        "Like `vector.load`. Where the mask is false it reads nothing and gives `passthrough`.",
        f"%items = vector.load.mask %row[%i], %mask, %v : {_ROW}, {_M4}, {_F4}", effect="read"),
    row("vector.store.mask", _MASKED_STORE,
        "Like `vector.store`, but writes nothing where the mask is false.",
        f"vector.store.mask %v, %row[%i], %mask : {_F4}, {_ROW}, {_M4}", effect="write"),
    row("vector.load.expand", _MASKED_LOAD,
        "Reads adjacent elements into the positions where the mask is true.",
        f"%items = vector.load.expand %row[%i], %mask, %v : {_ROW}, {_M4}, {_F4}", effect="read"),
    row("vector.store.compress", _MASKED_STORE,
        "Writes the elements where the mask is true next to each other.",
        f"vector.store.compress %v, %row[%i], %mask : {_F4}, {_ROW}, {_M4}", effect="write"),
    row("vector.gather", f" {_SCATTERED} {HINTS} : T(view), T(offsets) -> T(result)",
        "Reads one element for each signed offset along the view's last axis.",
        f"%items = vector.gather %row[%i][%offsets] : {_ROW}, {_O4} -> {_F4}", effect="read"),
    row("vector.scatter", f" %value, {_SCATTERED} {HINTS} : T(value), T(view), T(offsets)",
        "Writes one element at each signed offset along the view's last axis.",
        f"vector.scatter %v, %row[%i][%offsets] : {_F4}, {_ROW}, {_O4}", effect="write"),
    row("vector.gather.mask",
        f" {_SCATTERED}, %mask, %passthrough {HINTS} : T(view), T(offsets), T(mask), T(result)",
        "Like `vector.gather`. Where the mask is false it reads nothing and gives `passthrough`.",
        f"%items = vector.gather.mask %row[%i][%offsets], %mask, %v : {_ROW}, {_O4}, {_M4}, {_F4}",
        effect="read"),
    row("vector.scatter.mask",
        f" %value, {_SCATTERED}, %mask {HINTS} : T(value), T(view), T(offsets), T(mask)",
        "Like `vector.scatter`, but writes nothing where the mask is false.",
        f"vector.scatter.mask %v, %row[%i][%offsets], %mask : {_F4}, {_ROW}, {_O4}, {_M4}",
        effect="write"),
    row("vector.atomic.reduce", f"{_UPDATE} {ATOMIC} : T(value), T(view), T(offsets)",
        "`view.atomic.reduce` for each element, addressed like `vector.scatter`.",
        f"vector.atomic.reduce<addi> {_COUNTED} {_RELAXED}", effect="write"),
    row("vector.atomic.reduce.mask",
        f"{_UPDATE}, %mask {ATOMIC} : T(value), T(view), T(offsets), T(mask)",
        "Like `vector.atomic.reduce`, but does nothing where the mask is false.",
        f"vector.atomic.reduce.mask<addi> {_COUNTED}, %mask {_RELAXED}, {_M4}", effect="write"),
    row("vector.atomic.rmw", f"{_UPDATE} {ATOMIC} : T(result), T(view), T(offsets)",
        "`view.atomic.rmw` for each element, addressed like `vector.scatter`.",
        f"%old = vector.atomic.rmw<addi> {_COUNTED} {_RELAXED}", effect="write"),
    row("vector.atomic.rmw.mask",
        f"{_UPDATE}, %mask, %passthrough {ATOMIC}"
        " : T(value), T(view), T(offsets), T(mask), T(result)",
        "Like `vector.atomic.rmw`. Where the mask is false it only gives `passthrough`.",
        f"%old = vector.atomic.rmw.mask<addi> {_COUNTED}, %mask, %q {_RELAXED}, {_M4}, {_I4}",
        effect="write"),
    row("vector.atomic.cmpxchg",
        f" %expected, %replacement, {_SCATTERED} {EXCHANGE}"
        " : T(expected), T(view), T(offsets) -> T(result)",
        "`view.atomic.cmpxchg` for each element, addressed like `vector.scatter`.",
        f"%old = vector.atomic.cmpxchg %q, {_COUNTED} {{failure_ordering = relaxed, "
        f"scope = device, success_ordering = acq_rel}} : {_I4}, view<64xi32>, {_O4} -> {_I4}",
        effect="write"),
    # Matrix fragments
    row("vector.fragment", f"{_ROLE} %data {TILE_SHAPE}{_USING}{WHERE} : T(result)",
        "Marks a vector as this lane's share of a matrix: `lhs` is m by k, `rhs` k by n, and "
        "`init` and `result` m by n. No data moves.",
        "%start = vector.fragment<init> %acc shape [%m, %n] : vector<8xf32>"),
    row("vector.fragment.repack", f"{_ROLE} %source {TILE_SHAPE} : T(source) -> T(result)",
        "The same matrix, shared among the lanes as another role needs it.",
        "%left = vector.fragment.repack<lhs> %acc shape [%m, %n] : vector<8xf32> -> vector<16xf16>",
        effect="read"),
    row("vector.fragment.load",
        f"{_ROLE} {ELEMENT} {TILE_SHAPE}{_USING} {HINTS} : T(view) -> T(result)",
        "The subgroup reads a matrix, each lane its share, converting the elements if need be.",
        "%left = vector.fragment.load<lhs> %tile[0, 0] shape [%m, %k] : view<16x16xf16>"
        " -> vector<16xf16>", effect="read"),
    row("vector.fragment.store",
        f"{_ROLE} %value, {ELEMENT} {TILE_SHAPE} {HINTS} : T(value), T(view)",
        "The subgroup writes a matrix, each lane its share, converting the elements if need be.",
        "vector.fragment.store<result> %acc, %tile[0, 0] shape [%m, %n] : vector<8xf32>, "
        "view<16x16xf16>", effect="write"),
    row("vector.mma", "(?<$flags(saturate)>?) %lhs, %rhs, %init : T(lhs), T(rhs), T(result)",
        "The subgroup computes the matrix `lhs * rhs + init` from its lanes' fragments.",
        "%next = vector.mma %halves, %halves, %acc : vector<16xf16>, vector<16xf16>, vector<8xf32>",
        effect="read"),
    # Encoded vectors
    row("vector.decode",
        " %payload using %schema(? $using:using?) : T(payload), T(schema) -> T(result)",
        "The numbers that a packed payload stands for. The braces give scales and the like.",
        "%numbers = vector.decode %bytes using %schema : vector<16xi8>, encoding<schema>"
        " -> vector<32xf32>"),
    row("vector.encode",
        " %source using %schema(? $using:using?) : T(source), T(schema) -> T(result)",
        "Packs numbers as a schema says.",
        f"%payload = vector.encode %v using %schema : {_F4}, encoding<schema> -> vector<2xi8>"),
    row("vector.transform", " %source, %transform : T(source), T(transform) -> T(result)",
        "Applies a transform, such as Hadamard's, along the last axis.",
        "%hadamard = encoding.define #transform.hadamard : encoding<transform>\n"
        f"%mixed = vector.transform %v, %hadamard : {_F4}, encoding<transform> -> {_F4}"),
]  # fmt: skip
