"""A kernel on `cpu` touches only its buffers' real bytes, and a fault names its line."""

import mmap

import numpy as np
import pytest
from guard_pages import fenced

import treadle

KERNEL = """kernel.def @k() {{
  %c1 = index.constant 1 : index
  %size = index.constant {size} : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%size, %c1, %c1) : index
}} launch(%n: index, %m: index, %x: buffer, %y: buffer) {{
  %c0 = index.constant 0 : index
  %c1 = index.constant 1 : index
  %c2 = index.constant 2 : index
  %start = index.constant 0 : offset
  %i = kernel.workitem.id<x> : index
  %xs = buffer.view %x[%start] : buffer -> view<9999999999x{type}>
  %ys = buffer.view %y[%start] : buffer -> view<9999999999x{type}>
  %inside = index.cmp ult, %i, %n : index
  scf.if %inside {{
    {body}
  }}
  kernel.return
}}
"""
DTYPES = {"i8": np.int8, "i32": np.int32}
ADDRESSES = {
    "adjacent": "%at = index.add %i, %m : index",
    "strided": "%at = index.madd %i, %c2, %m : index",
    "run-time stride": "%at = index.madd %i, %n, %m : index",
    "reversed": "%left = index.sub %n, %i : index\n%less = index.sub %left, %c1 : index\n%at = index.add %less, %m : index",
    "scattered": "%square = index.mul %i, %i : index\n%at = index.add %square, %m : index",
}
POSITIONS = {
    "adjacent": lambda i, n: i,
    "strided": lambda i, n: 2 * i,
    "run-time stride": lambda i, n: i * n,
    "reversed": lambda i, n: n - 1 - i,
    "scattered": lambda i, n: i * i,
}


@pytest.fixture
def build(tmp_path):
    def build(body, type="i32", size=64):
        path = tmp_path / "k.loom"
        path.write_text(
            KERNEL.format(
                body=body.replace("VIEW", f"view<9999999999x{type}>"), type=type, size=size
            )
        )
        return treadle.load(path)["k"]

    return build


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("pattern", ADDRESSES)
def test_accesses_reach_the_last_byte_and_no_further(build, pattern, type):
    copy = build(
        f"{ADDRESSES[pattern]}\n%v = view.load %xs[%at] : VIEW -> {type}\nview.store %v, %ys[%at] : {type}, VIEW",
        type,
    )
    for n in (1, 7, 32, 33, 64):
        at = POSITIONS[pattern](np.arange(n), n)
        x, y = (fenced(int(at.max()) + 1, DTYPES[type]) for _ in range(2))
        x[:] = np.arange(len(x)) % 100 + 1
        copy(n, 0, x, y)
        expected = np.zeros_like(y)
        expected[at] = x[at]
        np.testing.assert_array_equal(y, expected)
        for shift in (1, -1, 2**40, -(2**40)):
            with pytest.raises(treadle.Error, match=r"k\.loom:1\d:.*view\.load is out of bounds"):
                copy(n, shift, x, y)
        with pytest.raises(treadle.Error, match=r"view\.store is out of bounds"):
            copy(n, 0, x, y[1:])


def test_an_assumption_lifts_no_check(build):
    kernel = build(
        "%at = index.assume %m [range(%m, 0, 3)] : index\n%v = view.load %xs[%at] : VIEW -> i32\nview.store %v, %ys[%i] : i32, VIEW"
    )
    with pytest.raises(treadle.Error, match="reaches byte 403 of a buffer of 16 bytes"):
        kernel(1, 100, np.zeros(4, np.int32), np.zeros(4, np.int32))


def test_offsets_past_four_gigabytes(build):
    kernel = build(
        "%at = index.add %i, %m : index\n%v = view.load %xs[%i] : VIEW -> i8\nview.store %v, %ys[%at] : i8, VIEW",
        "i8",
    )
    y = np.frombuffer(mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.int8)
    kernel(40, len(y) - 40, np.arange(40, dtype=np.int8), y)
    np.testing.assert_array_equal(y[-40:], np.arange(40))


def test_only_an_active_lane_can_divide_by_zero(build):
    kernel = build(
        "%left = index.sub %m, %i : index\n%q = index.div %n, %left : index\n%v = index.cast %q : index to i32\nview.store %v, %ys[%i] : i32, VIEW"
    )
    y = np.zeros(5, np.int32)
    kernel(5, 5, y, y)
    assert y.tolist() == [1, 1, 1, 2, 5]
    with pytest.raises(treadle.Error, match=r"k\.loom:16:.*division by zero"):
        kernel(5, 4, y, y)


def test_private_memory_is_checked_for_each_item(build):
    kernel = build("""%bytes = index.constant 16 : offset
    %own = buffer.alloca<private> align(4) %bytes : buffer
    %cells = buffer.view %own[%start] : buffer -> view<4xi32>
    %v = index.cast %i : index to i32
    view.store %v, %cells[%m] : i32, view<4xi32>
    %back = view.load %cells[%m] : view<4xi32> -> i32
    view.store %back, %ys[%i] : i32, VIEW""")
    y = np.zeros(50, np.int32)
    kernel(50, 3, y, y)
    np.testing.assert_array_equal(y, np.arange(50))
    with pytest.raises(treadle.Error, match="out of bounds"):
        kernel(1, 4, y, y)


def test_lanes_may_choose_different_buffers(build):
    kernel = build("""%odd = index.rem %i, %c2 : index
    %even = index.cmp eq, %odd, %c0 : index
    %chosen = scf.select %even, %xs, %ys : VIEW
    %v = index.cast %i : index to i32
    view.store %v, %chosen[%i] : i32, VIEW""")
    x, y = fenced(5, np.int32), fenced(6, np.int32)
    kernel(6, 0, x, y)
    assert (x.tolist(), y.tolist()) == ([0, 0, 2, 0, 4], [0, 1, 0, 3, 0, 5])
    with pytest.raises(treadle.Error, match="reaches byte 27 of a buffer of 20 bytes"):
        kernel(7, 0, x, y)


def test_a_loop_with_no_positive_step_is_an_error(build):
    kernel = build(
        "scf.for %j = [%c0 to %n step %m] {\n%v = index.cast %j : index to i32\nview.store %v, %ys[%i] : i32, VIEW\n}"
    )
    with pytest.raises(treadle.Error, match=r"step of scf\.for is 0"):
        kernel(1, 0, *[np.zeros(1, np.int32)] * 2)


def test_a_grid_stride_loop_covers_every_element_once(tmp_path):
    path = tmp_path / "k.loom"
    path.write_text("""kernel.def @k(%groups: index, %size: index) {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%groups, %c1, %c1) workgroup_size(%size, %c1, %c1) : index
} launch(%n: index, %y: buffer, %sums: buffer) {
  %start = index.constant 0 : offset
  %none = scalar.constant 0 : i32
  %id = kernel.workitem.dispatch.id<x> : index
  %groups = kernel.workgroup.count<x> : index
  %size = kernel.workgroup.size<x> : index
  %stride = index.mul %groups, %size : index
  %ys = buffer.view %y[%start] : buffer -> view<[%n]xi32>
  %out = buffer.view %sums[%start] : buffer -> view<[%stride]xi32>
  %total = scf.for %i = [%id to %n step %stride](%so_far = %none : i32) -> (i32) {
    %old = view.load %ys[%i] : view<[%n]xi32> -> i32
    %twice = scalar.addi %old, %old : i32
    view.store %twice, %ys[%i] : i32, view<[%n]xi32>
    %sum = scalar.addi %so_far, %old : i32
    scf.yield %sum : i32
  }
  view.store %total, %out[%id] : i32, view<[%stride]xi32>
  kernel.return
}
""")
    kernel = treadle.load(path)["k"]
    for groups, size, n in [(3, 64, 1000), (2, 48, 50), (3, 64, 0)]:
        y, sums = np.arange(n, dtype=np.int32), np.zeros(groups * size, np.int32)
        kernel[groups, size](n, y, sums)
        np.testing.assert_array_equal(y, 2 * np.arange(n))
        assert sums.tolist() == [sum(range(i, n, len(sums))) for i in range(len(sums))]


def test_an_item_may_wait_for_a_later_one_of_its_workgroup(build):
    """The wait gives up in the end, so that a failure is not a hang."""
    kernel = build(
        """%one = scalar.constant 1 : i32
%last = index.cmp eq, %i, %m : index
scf.if %last {
view.atomic.store %one, %xs[0] {ordering = release, scope = workgroup} : i32, VIEW
}
%trips, %seen = scf.while(%trip = %c0 : index) -> (index, i32) {
%flag = view.atomic.load %xs[0] {ordering = acquire, scope = workgroup} : VIEW -> i32
%unset = scalar.cmpi ne, %flag, %one : i32
%patient = index.cmp slt, %trip, %n : index
%again = scalar.andi %unset, %patient : i1
scf.condition %again, %trip, %flag : i1, index, i32
} do(%done: index, %found: i32) {
%next = index.add %done, %m : index
scf.yield %next : index
}
view.store %seen, %ys[%i] : i32, VIEW"""
    )
    flag, seen = np.zeros(1, np.int32), np.zeros(64, np.int32)
    kernel(10**4, 63, flag, seen)
    assert seen.all()


def test_a_vector_too_long_to_compile_is_refused(build):
    with pytest.raises(treadle.Error, match="cpu limit of 4096"):
        build("%v = vector.load %xs[%i] : VIEW -> vector<5000xi32>")(1, 1, b"", b"")


@pytest.mark.parametrize("barrier", ["", "kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)"])  # fmt: skip
def test_a_loop_ends_where_its_counter_would_wrap(barrier, tmp_path):
    body = f"""%last = index.constant {2**63 - 1} : index
    %first = index.sub %last, %m : index
    %late = index.add %first, %i : index
    %trips = scf.for %t = [%late to %last step %n](%sum = %c0 : index) -> (index) {{
      {barrier}
      %more = index.add %sum, %c1 : index
      scf.yield %more : index
    }}
    %short = index.cast %trips : index to i32
    view.store %short, %ys[%i] : i32, view<9999999999xi32>"""
    (tmp_path / "k.loom").write_text(KERNEL.format(size=20, type="i32", body=body))
    y = np.zeros(20, np.int32)
    treadle.load(tmp_path / "k.loom")["k"](20, 60, y, y)
    assert y.tolist() == [3] * 20
