"""Ops on operands whose right results are known without either device."""

import math
from fractions import Fraction

import numpy as np
import pytest
from sketches import interpret

from treadle.loom.numbers import dtype_of
from treadle.loom.reference import floats
from treadle.loom.types import F32, SCALARS

INF, NAN = math.inf, math.nan


def check(line, result, *operands):
    """`%r = line`, whose operands %a, %b and %c are (type, number or list) pairs."""
    lines, arrays = [], {}

    def memory(name, type, numbers):
        array = np.array(numbers, ndmin=1).astype(dtype_of(SCALARS[type]))
        arrays[f"{name}s"] = array.view(np.uint8)
        view = f"view<{array.size}x{type}>"
        lines.append(f"%{name}v = buffer.view %{name}s_buffer[%o0] : buffer -> {view}")
        listed = isinstance(numbers, list)
        return array, view, *(("vector", "vector" + view[4:]) if listed else ("view", type))

    for name, operand in zip("abc", operands, strict=False):
        _, view, dialect, type = memory(name, *operand)
        lines.append(f"%{name} = {dialect}.load %{name}v[0] : {view} -> {type}")
        line = line.replace(f"${name}", type)
    found, view, dialect, type = memory("r", *result)
    wanted = found.copy()
    found.view(np.uint8)[:] = 0x55
    lines += [f"%r = {line.replace('$r', type)}", f"{dialect}.store %r, %rv[0] : {type}, {view}"]
    interpret("\n".join(lines), **arrays)
    assert repr(found.tolist()) == repr(wanted.tolist())


@pytest.mark.parametrize(
    ("name", "type", "operands", "wanted"),
    [
        ("divsi", "i8", [[-7, 7, -128], [2, -2, -1]], [-3, -3, -128]),
        ("remsi", "i64", [[-7, 7, -(2**63)], [2, -2, -1]], [-1, 1, 0]),
        ("floordivsi", "i32", [[-7, 7, -8], [2, -2, 2]], [-4, -4, -4]),
        ("ceildivsi", "i32", [[-7, 7, -7, 8], [2, 2, -2, 2]], [-3, 4, 4, 4]),
        ("divui", "i8", [[-1], [2]], [127]),
        ("ceildivui", "i8", [[-1, 0], [2, 3]], [-128, 0]),
        ("shli", "i8", [[1, 1], [7, 9]], [-128, 2]),
        ("shrsi", "i16", [[-8, -8], [1, 17]], [-4, -4]),
        ("shrui", "i16", [[-8], [-1]], [1]),
        ("rotli", "i8", [[-127, 5], [1, 0]], [3, 5]),
        ("rotri", "i64", [[1], [65]], [-(2**63)]),
        ("ctlzi", "i64", [[0, 1, -1, 2**53 + 1]], [64, 63, 0, 10]),
        ("cttzi", "i16", [[0, 8, -32768]], [16, 3, 15]),
        ("ctpopi", "i32", [[-1, 5]], [32, 2]),
        ("minui", "i32", [[-1], [3]], [3]),
        ("minsi", "i1", [[1, 0], [0, 0]], [1, 0]),
        ("addi", "i1", [[1, 1], [1, 0]], [0, 1]),
        ("absi", "i8", [[-128, -3]], [-128, 3]),
        ("minimumf", "f32", [[0.0, -0.0, NAN, 1], [-0.0, 0.0, 1, NAN]], [-0.0, -0.0, NAN, NAN]),
        ("maximumf", "bf16", [[0.0, -0.0, NAN], [-0.0, 0.0, 1]], [0.0, 0.0, NAN]),
        ("maxnumf", "f16", [[NAN, 2], [1, NAN]], [1, 2]),
        ("remf", "f64", [[-5.5], [2]], [-1.5]),
        ("addf", "f8E4M3", [[448, 16], [448, 1]], [448, 16]),
        ("roundf", "f32", [[0.5, -2.5, 0.49999997, -0.3, INF]], [1, -3, 0, -0.0, INF]),
        ("roundevenf", "f32", [[0.5, -2.5, 3.5]], [0, -2, 4]),
        ("signf", "f32", [[-0.0, -3, NAN]], [-0.0, -1, NAN]),
        ("expf", "f32", [[NAN, INF, -INF, 1]], [NAN, INF, 0, math.e]),
        ("powf", "f32", [[-INF, -0.0, 4, -2], [0.5, 0.5, 0.5, 3]], [INF, 0.0, 2, -8]),
        ("sinturnsf", "f64", [[0.25, 0.5, -0.75, 1e15 + 0.25]], [1, 0, 1, 1]),
        ("costurnsf", "f32", [[0.25, 0.5, 1e30, INF]], [0, -1, 1, NAN]),
        ("siluf", "f32", [[-INF, INF, 0]], [-0.0, INF, 0]),
        ("softplusf", "f32", [[1000, -INF, 0]], [1000, 0, math.log(2)]),
        ("geluf<erf>", "f32", [[1, -INF]], [0.8413447460685429, -0.0]),
        ("geluf<tanh>", "f32", [[1]], [0.8411919906082768]),
        ("fmaf", "f64", [[1 + 2**-30], [1 - 2**-30], [-1]], [-(2**-60)]),
        ("clampf<ordered>", "f32", [[NAN, 5], [0, 0], [1, 1]], [NAN, 1]),
        ("clampf<number>", "f32", [[NAN], [0], [1]], [0]),
        ("clampf<ieee>", "f32", [[0.5], [NAN], [1]], [NAN]),
    ],
)
def test_lanewise(name, type, operands, wanted):
    line = f"vector.{name} {', '.join(['%a', '%b', '%c'][: len(operands)])} : $r"
    check(line, (type, wanted), *((type, numbers) for numbers in operands))


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("fptosi", ("f32", [NAN, INF, -1e30, -2.9]), ("i64", [0, 2**63 - 1, -(2**63), -2])),
        ("fptoui", ("f16", [-3, 255.9, 300]), ("i8", [0, -1, -1])),
        ("sitofp", ("i64", [2**60 + 2**52 + 1]), ("bf16", [2.0**60 + 2**53])),
        ("uitofp", ("i64", [-1]), ("f32", [2.0**64])),
        ("sitofp", ("i1", [1]), ("f32", [-1])),
        ("fptrunc", ("f64", [1 + 2**-8 + 2**-40]), ("bf16", [1 + 2**-7])),
        ("fptrunc", ("f32", [-INF]), ("f8E4M3", [-448])),
        ("extui", ("i8", [-1]), ("i32", [255])),
        ("trunci", ("i32", [2, 3]), ("i1", [0, 1])),
        ("index_cast", ("i32", [-1]), ("index", [-1])),
        ("bitcast", ("i8", [0, 60, 0, -64]), ("f16", [1, -2])),
        ("bitcast", ("i8", [-123]), ("i1", [1, 0, 1, 0, 0, 0, 0, 1])),
    ],
)
def test_casts(name, given, wanted):
    check(f"vector.{name} %a : $a to $r", wanted, given)


@pytest.mark.parametrize(
    ("line", "wanted", "operands"),
    [
        (
            "vector.cmpf ueq, %a, %b : $a -> $r",
            ("i1", [1, 1, 0]),
            [("f32", [NAN, 1, 1]), ("f32", [1, 1, 2])],
        ),
        ("vector.cmpi ult, %a, %b : $a -> $r", ("i1", [0, 1]), [("i8", [-1, 1]), ("i8", [1, -1])]),
        (
            "scalar.bitfield.extracts %a {offset = 4, width = 4} : $a -> $r",
            ("i32", -6),
            [("i8", -96)],
        ),
        (
            "vector.bitfield.insert %a into %b {offset = 2, width = 3} : $a, $r",
            ("i8", [-23]),
            [("i32", [10]), ("i8", [-3])],
        ),
        (
            "vector.bitpack<3> %a : $a -> $r",
            ("i8", [-120, -58, -6]),
            [("i8", [8, 1, 2, 3, 4, 5, 6, 7])],
        ),
        (
            "vector.bitunpacks<3> %a : $a -> $r",
            ("i16", [0, 1, 2, 3, -4, -3, -2, -1]),
            [("i8", [-120, -58, -6])],
        ),
        ("vector.bitunpacku<4> %a : $a -> $r", ("i8", [4, 3, 2, 15]), [("i16", [0xF234 - 2**16])]),
        (
            "vector.table.lookup %a[%b] : $a, $b -> $r",
            ("f16", [7, 5]),
            [("f16", [5, 6, 7]), ("i8", [2, 0])],
        ),
        (
            "vector.table.quantize %a, %b {nan = max, tie = lower} : $a, $b -> $r",
            ("i8", [0, 1, 2, 2]),
            [("f32", [1, 2, 3, NAN]), ("f32", [1, 2])],
        ),
        (
            "vector.table.quantize %a, %b {nan = zero, tie = upper} : $a, $b -> $r",
            ("i8", [1, 2, 0]),
            [("f32", [1, 2, NAN]), ("f32", [1, 2])],
        ),
        (
            "vector.mask.range [%a to %b step %c] : $a -> $r",
            ("i1", [1, 0, 1]),
            [("i8", 90), ("i8", 100), ("i8", 20)],
        ),
        ("vector.iota %a step %b : $r", ("i32", [5, 3, 1]), [("i32", 5), ("i32", -2)]),
        ("vector.extract %a[%b] : $a -> $r", ("f32", 6), [("f32", [5, 6, 7]), ("index", 1)]),
        (
            "vector.insert %c into %a[%b] : $c, $r",
            ("i8", [5, 9]),
            [("i8", [5, 6]), ("index", 1), ("i8", 9)],
        ),
        (
            "vector.reduce<addf> %a, %b : $a, $r",
            ("f32", 1),
            [("f32", [1, -(2**24), 1]), ("f32", 2**24)],
        ),
        (
            "vector.dotf %a, %b, %c : $a, $b, $r",
            ("f32", -(2**-26)),
            [("f32", [1 + 2**-13]), ("f32", [1 - 2**-13]), ("f32", -1)],
        ),
        (
            "vector.dot2f %a, %b, %c : $a, $b, $r",
            ("f32", [18, 55]),
            [("f16", [1, 2, 3, 4]), ("f16", [5, 6, 7, 8]), ("f32", [1, 2])],
        ),
        (
            "vector.dot4i<u8s8> %a, %b, %c : $a, $b, $r",
            ("i32", [-239]),
            [("i8", [-1, 1, 2, 3]), ("i8", [-1, 1, 1, 1]), ("i32", [10])],
        ),
        (
            "vector.dot8i4<s4u4> %a, %b, %c : $r",
            ("i32", [-8]),
            [("i32", [0x2F]), ("i32", [0x3F]), ("i32", [1])],
        ),
        (
            "vector.dot4f8<fp8bf8> %a, %b, %c : $a, $r",
            ("f32", [5.5]),
            [("i32", [0x4038]), ("i32", [0x403C]), ("f32", [0.5])],
        ),
        (
            "vector.load.expand %av[1], %b, %a : view<3xi8>, $b, $r",
            ("i8", [6, 6, 7]),
            [("i8", [5, 6, 7]), ("i1", [1, 0, 1])],
        ),
        (
            "vector.gather %av[2][%b] : view<3xi8>, $b -> $r",
            ("i8", [5, 7]),
            [("i8", [5, 6, 7]), ("i8", [-2, 0])],
        ),
        (
            "buffer.compare %as_buffer[%o0], %bs_buffer[%o0], %o3",
            ("i32", 1),
            [("i8", [1, -1, 0]), ("i8", [1, 2, 9])],
        ),
    ],
)
def test_other_ops(line, wanted, operands):
    check(line, wanted, *operands)


def test_fma_is_rounded_once_beside_ties():
    """Each sum is within 2**-46 of a tie, so rounding it to f64 first goes wrong."""
    random = np.random.default_rng(1)
    c = random.integers(2**23, 2**24, (1, 200)).astype(np.float32)
    a = (random.choice([-0.5, 0.5], c.shape) * (1 + 2**-23)).astype(np.float32)
    b = np.float32([[1 - 2**-23]])
    exact = [
        Fraction(x) * Fraction(b.item()) + int(z) for x, z in zip(a[0].tolist(), c[0], strict=True)
    ]
    assert floats.fma(a, b, c, F32)[0].tolist() == [round(total) for total in exact]


def test_byte_ops():
    x, sizes = np.zeros(12, np.uint8), np.zeros(3, np.int64)
    interpret(
        """buffer.fill %i67305985, %x_buffer[%o1], %o6 : i32
        buffer.copy %x_buffer[%o1], %x_buffer[%o5], %o6
        %total, %p, %q = buffer.pack [align(64) %o5, align(16) %o3] : offset
        %v = vector.from_elements %total, %p, %q : vector<3xoffset>
        %w = vector.index_cast %v : vector<3xoffset> to vector<3xi64>
        vector.store %w, %sizes[0] : vector<3xi64>, $sizes""",
        x=x,
        sizes=sizes,
    )
    assert x.tolist() == [0, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 0]
    assert sizes.tolist() == [64, 0, 16]


def test_layouts_subviews_and_selected_views():
    x, y = np.arange(24, dtype=np.int32), np.arange(100, 124, dtype=np.int32)
    out = np.zeros((2, 2, 2), np.int32)
    interpret(
        """%layout = encoding.layout.strided [1, %ld] : encoding<layout>
        %first = index.cmp eq, %id, %c0 : index
        %b = scf.select %first, %x_buffer, %y_buffer : buffer
        %m = buffer.view %b[%o0] : buffer -> view<4x6xi32, %layout>
        %t = view.subview %m[1, 2] : view<4x6xi32, %layout> -> view<2x2xi32, %layout>
        %v = vector.load %t[0, 0] : view<2x2xi32, %layout> -> vector<2x2xi32>
        vector.store %v, %out[%id, 0, 0] : vector<2x2xi32>, $out""",
        size=2,
        x=x,
        y=y,
        out=out,
        ld=4,
    )
    assert out.tolist() == [each.reshape(6, 4).T[1:3, 2:4].tolist() for each in (x, y)]


def test_divergent_loops_over_many_batches():
    steps = np.zeros(40_000, np.int32)
    interpret(
        """%start = index.add %id, %c1 : index
        %end, %count = scf.while(%n = %start : index, %k = %i0 : i32) -> (index, i32) {
          %more = index.cmp ne, %n, %c0 : index
          scf.condition %more, %n, %k : i1, index, i32
        } do(%m: index, %j: i32) {
          %digit = index.rem %m, %c10 : index
          %sum = scf.for %d = [%c0 to %digit step %c1](%s = %j : i32) -> (i32) {
            %t = scalar.addi %s, %i1 : i32
            scf.yield %t : i32
          }
          %rest = index.div %m, %c10 : index
          scf.yield %rest, %sum : index, i32
        }
        view.store %count, %steps[%id] : i32, $steps""",
        groups=400,
        size=100,
        steps=steps,
    )
    assert steps.tolist() == [sum(map(int, str(n))) for n in range(1, 40_001)]


def test_positions_in_three_dimensions():
    out = np.zeros((4, 6, 10), np.int64)
    interpret(
        "\n".join(f"%{axis} = kernel.workitem.dispatch.id<{axis}> : index" for axis in "xyz")
        + """\n%lane = kernel.subgroup.lane.id : index
        %v = index.cast %lane : index to i64
        view.store %v, %out[%z, %y, %x] : i64, $out""",
        groups=(2, 2, 1),
        size=(5, 3, 4),
        out=out,
    )
    assert np.array_equal(out, np.tile(np.arange(60).reshape(4, 3, 5) % 32, (1, 2, 2)))


@pytest.mark.parametrize("bins", [1, 7, 500])
def test_atomics_apply_in_work_item_order(bins):
    keys = np.random.default_rng(2).integers(bins, size=1000)
    counts, tickets = np.zeros(bins, np.int32), np.zeros(1000, np.int32)
    interpret(
        """%key = view.load %keys[%id] : $keys -> i64
        %bin = index.cast %key : i64 to index
        %t = view.atomic.rmw<addi> %i1, %counts[%bin] {ordering = relaxed, scope = device} : i32, $counts -> i32
        view.store %t, %tickets[%id] : i32, $tickets""",
        groups=10,
        size=100,
        keys=keys,
        counts=counts,
        tickets=tickets,
    )
    assert np.array_equal(counts, np.bincount(keys, minlength=bins))
    assert tickets.tolist() == [np.sum(keys[:at] == key) for at, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("%r = kernel.subgroup.reduce<addi> %v : i32", [26] * 7),
        ("%r = kernel.subgroup.reduce<addi> %v {cluster_size = 4} : i32", [4] * 3 + [22] * 4),
        (
            "%r = kernel.subgroup.reduce<maxsi> %v {cluster_size = 2, cluster_stride = 4} : i32",
            [4, 5, 7, 4, 5, 6, 7],
        ),
        (
            "%r = kernel.subgroup.scan<addi> %v {direction = forward, mode = inclusive} : i32",
            [0, 1, 4, 8, 13, 19, 26],
        ),
        (
            "%r = kernel.subgroup.scan<addi> %v {direction = reverse, mode = exclusive} : i32",
            [26, 25, 22, 18, 13, 7, 0],
        ),
        (
            "%r, %ok = kernel.subgroup.shuffle<xor> %v, %i1, %i32 : i32, i32, i32",
            [1, 0, 3, 5, 4, 7, 6],
        ),
        (
            "%r, %ok = kernel.subgroup.shuffle<up> %v, %i1, %i4 : i32, i32, i32",
            [0, 0, 3, 4, 4, 5, 6],
        ),
        (
            "%r, %ok = kernel.subgroup.shuffle<index> %v, %i1, %i4 : i32, i32, i32",
            [1] * 3 + [5] * 4,
        ),
        ("%r = kernel.subgroup.broadcast %v from %i6 : i32, i32", [6] * 7),
        ("%r = kernel.subgroup.active.mask : i32", [0b11111011] * 7),
        (
            "%w = scalar.andi %v, %i1 : i32\n%r = kernel.subgroup.match.any %w : i32 -> i32",
            [0x51, 0xAA, 0xAA, 0x51, 0xAA, 0x51, 0xAA],
        ),
        ("%r, %ok = kernel.subgroup.match.all %v : i32 -> i32, i1", [0] * 7),
    ],
)
def test_collectives_without_lane_2(line, wanted):
    out = np.zeros(8, np.int32)
    interpret(
        f"""%v = index.cast %id : index to i32
        %takes_part = index.cmp ne, %id, %c2 : index
        scf.if %takes_part {{
          {line}
          view.store %r, %out[%id] : i32, $out
        }}""",
        size=8,
        out=out,
    )
    assert np.delete(out, 2).tolist() == wanted


@pytest.mark.parametrize("lanes", [32, 64])
def test_a_matrix_product_and_its_layout(lanes):
    a, b, c = np.random.default_rng(3).integers(-4, 5, (3, 16, 16)).astype(np.float16)
    product, held = np.zeros((16, 16), np.float32), np.zeros((lanes, 256 // lanes), np.float32)
    total = f"vector<{256 // lanes}xf32>"
    interpret(
        f"""%l = vector.fragment.load<lhs> %a[0, 0] shape [%c16, %c16] : $a -> vector<16xf16>
        %r = vector.fragment.load<rhs> %b[0, 0] shape [%c16, %c16] : $b -> vector<16xf16>
        %i = vector.fragment.load<init> %c[0, 0] shape [%c16, %c16] : $c -> {total}
        %p = vector.mma %l, %r, %i : vector<16xf16>, vector<16xf16>, {total}
        vector.store %p, %held[%id, 0] : {total}, $held
        %again = vector.fragment.repack<lhs> %p shape [%c16, %c16] : {total} -> vector<16xf16>
        %q = vector.mma %again, %r, %i : vector<16xf16>, vector<16xf16>, {total}
        vector.fragment.store<result> %q, %product[0, 0] shape [%c16, %c16] : {total}, $product""",
        size=lanes,
        lanes=lanes,
        a=a,
        b=b,
        c=c,
        product=product,
        held=held,
    )
    first = a.astype(np.float32) @ b + c
    assert np.array_equal(held.T.reshape(16, 16), first)
    assert np.array_equal(product, first @ b + c)
