import numpy as np
import pytest
from sketches import interpret

from treadle.loom.reference import launch
from treadle.support.errors import KernelError

TILE = "view<64xi32>"
SCRATCH = f"""
%tile = buffer.alloca<workgroup> align(16) %o256 : buffer
%s = buffer.view %tile[%o0] : buffer -> {TILE}
%mine = index.cast %id : index to i32
%leader = index.cmp eq, %lid, %c0 : index
"""


def barrier(space="workgroup", scope="workgroup"):
    return f"kernel.barrier<{space}> scope({scope}) ordering(acq_rel)"


def race(body, groups=2, **arguments):
    """The race that a kernel has, or None."""
    try:
        interpret(
            SCRATCH + body, groups, 64, **(arguments or {"x": np.zeros(64 * groups, np.int32)})
        )
    except KernelError as error:
        assert error.code == "RUN/010", error
        return error
    return None


def exchange(between, distance, after=""):
    return f"""view.store %mine, %s[%lid] : i32, {TILE} // first
    {between}
    %peer = index.xori %lid, %c{distance} : index
    %v = view.load %s[%peer] : {TILE} -> i32 // second
    {after}"""


@pytest.fixture(params=["one batch", "a batch for each workgroup"])
def batches(request, monkeypatch):
    if request.param != "one batch":
        monkeypatch.setattr(launch, "_BATCH_ITEMS", 1)


def test_a_race_names_both_sides():
    error = race(exchange("", 1))
    assert error.message == (
        "data race on byte 4 of %tile: work-item (0, 0, 0) of workgroup (0, 0, 0) reads it, "
        "and work-item (1, 0, 0) of workgroup (0, 0, 0) writes it"
    )
    assert "// second" in error.span.excerpt()
    assert "// first" in error.notes[0][1].excerpt()


def test_a_barrier_orders_its_own_scope_and_space():
    assert not race(exchange(barrier(), 32))
    assert not race(exchange(barrier(scope="subgroup"), 31))
    assert race(exchange(barrier(scope="subgroup"), 32))
    assert "not at a kernel.barrier<workgroup>" in str(race(exchange(barrier("global"), 1)))


def test_a_write_must_wait_for_readers():
    again = f"view.store %v, %s[%lid] : i32, {TILE}"
    assert race(exchange(barrier(), 1, again))
    assert not race(exchange(barrier(), 1, f"{barrier()}\n{again}"))
    assert race(exchange(barrier(), 32, f"{barrier(scope='subgroup')}\n{again}"))


@pytest.mark.parametrize("writer", [0, 17, 63])
def test_one_of_many_readers_writes(writer):
    body = f"""%v = view.load %x[%group] : $x -> i32
    BETWEEN
    %chosen = index.cmp eq, %lid, %c{writer} : index
    scf.if %chosen {{
      view.store %i1, %x[%group] : i32, $x
    }}"""
    assert race(body.replace("BETWEEN", ""))
    assert race(body.replace("BETWEEN", barrier(scope="subgroup")))
    assert not race(body.replace("BETWEEN", barrier()))
    assert not race(body.replace("BETWEEN", "%sum = kernel.workgroup.reduce<addi> %v : i32"))


def test_a_split_barrier_orders_what_came_before_the_arrival():
    arrive = "%phase = kernel.barrier.arrive<workgroup> scope(workgroup) ordering(acq_rel) -> kernel.barrier.phase"
    wait = "kernel.barrier.wait %phase : kernel.barrier.phase"
    assert not race(exchange(f"{arrive}\n{wait}", 32))
    assert race(f"{arrive}\n{exchange(wait, 32)}")


def test_no_barrier_orders_workgroups(batches):
    body = f"""view.store %mine, %x[%id] : i32, $x
    {barrier("global")}
    %peer = index.xori %id, %cPEER : index
    %v = view.load %x[%peer] : $x -> i32"""
    assert not race(body.replace("PEER", "32"))
    assert race(body.replace("PEER", "64"))


def test_stores_race_unless_they_agree(batches):
    assert race("view.store %mine, %x[0] : i32, $x")
    assert race("scf.if %leader {\nview.store %mine, %x[0] : i32, $x\n}")
    assert not race("view.store %i5, %x[0] : i32, $x\n%v = view.load %x[0] : $x -> i32")


def test_a_lost_update_races_though_the_stores_agree(batches):
    assert race("""scf.if %leader {
      %v = view.load %x[0] : $x -> i32
      %w = scalar.addi %v, %i1 : i32
      view.store %w, %x[0] : i32, $x
    }""")


def test_races_are_found_to_the_byte():
    body = """view.store %mine, %x[%id] : i32, $x
    %b = buffer.view %x_buffer[%oAT] : buffer -> view<127x2xi16>
    %inside = index.cmp ult, %id, %c127 : index
    scf.if %inside {
      %v = view.load %b[%id, 0] : view<127x2xi16> -> i16
    }"""
    assert not race(body.replace("AT", "2"))
    assert "byte 4 of %x_buffer" in race(body.replace("AT", "3")).message
    assert not race("%at = index.cast %id : index to offset\nbuffer.store.i8 %mine, %x_buffer[%at]")


def test_arguments_that_overlap_race():
    copy = "%v = view.load %x[%id] : $x -> i32\nview.store %v, %y[%id] : i32, $y"
    memory = np.zeros(256, np.int32)
    assert not race(copy, x=memory[:128], y=memory[:128])
    assert not race(copy, x=memory[:128], y=memory[128:])
    assert race(copy, x=memory[:128], y=memory[1:129])


def test_atomics_race_only_with_plain_accesses(batches):
    add = "view.atomic.reduce<addi> %i1, %x[0] {ordering = relaxed, scope = device} : i32, $x\n"
    peek = "%a = view.atomic.load %x[0] {ordering = relaxed, scope = device} : $x -> i32\n"
    read = "%v = view.load %x[0] : $x -> i32\n"
    assert not race(add + peek + add)
    assert not race(peek + read + "view.store %i1, %x[1] : i32, $x")
    assert race(add + read)
    assert race(read + add)


def last_finishes(ordering="acq_rel", scope="device", before="", after="", ticket=3):
    """Each workgroup writes its part, and the one that draws `ticket` reads them all."""
    return f"""view.store %mine, %x[%id] : i32, $x
    {before}
    {barrier("global")}
    scf.if %leader {{
      %t = view.atomic.rmw<addi> %i1, %count[0] {{ordering = {ordering}, scope = {scope}}} : i32, $count -> i32
      view.store %t, %s[0] : i32, {TILE}
    }}
    {barrier()}
    %drawn = view.load %s[0] : {TILE} -> i32
    %last = scalar.cmpi eq, %drawn, %i{ticket} : i32
    scf.if %last {{
      {after}
      scf.for %j = [%lid to %c256 step %c64] {{
        %v = view.load %x[%j] : $x -> i32
      }}
      scf.if %leader {{
        view.store %i0, %count[0] : i32, $count
      }}
    }}"""


def test_the_last_workgroup_may_finish(batches):
    def outcome(**choices):
        x, count = np.zeros(256, np.int32), np.zeros(1, np.int32)
        return race(last_finishes(**choices), 4, x=x, count=count)

    release, acquire = (f"buffer.fence scope(device) ordering({o})" for o in ("release", "acquire"))
    assert not outcome()
    assert not outcome(ordering="relaxed", before=release, after=acquire)
    assert not outcome(ordering="release", after=acquire)
    assert outcome(ordering="relaxed")
    assert outcome(ordering="release")
    assert outcome(ordering="relaxed", after=acquire)
    assert outcome(scope="workgroup")
    assert outcome(ticket=0)


def test_a_workgroup_may_wait_for_an_earlier_one():
    x, flags = np.zeros(6, np.int32), np.array([1, 0, 0, 0, 0, 0], np.int32)
    body = """scf.if %leader {
      scf.while {
        %flag = view.atomic.load %flags[%group] {ordering = acquire, scope = device} : $flags -> i32
        %unset = scalar.cmpi eq, %flag, %i0 : i32
        scf.condition %unset : i1
      } do {
        scf.yield
      }
      %v = view.load %x[%group] : $x -> i32
      %w = scalar.addi %v, %i3 : i32
      %next = index.add %group, %c1 : index
      view.store %w, %x[%next] : i32, $x
      view.atomic.store %i1, %flags[%next] {ordering = release, scope = device} : i32, $flags
    }"""
    assert not race(body, 5, x=x, flags=flags)
    assert x.tolist() == [0, 3, 6, 9, 12, 15]


def test_fragment_ops_act_for_their_subgroup():
    body = """%wave = kernel.subgroup.id : index
    %row = index.mul %wave, %c16 : index
    %ones = vector.constant 1.0 : vector<8xf32>
    vector.fragment.store<result> %ones, %x[%row, 0] shape [%c16, %c16] : vector<8xf32>, $x
    %from = index.xori %row, %cFLIP : index
    %v = view.load %x[%from, 3] : $x -> f32"""
    assert not race(body.replace("FLIP", "1"), 1, x=np.zeros((32, 16), np.float32))
    assert race(body.replace("FLIP", "16"), 1, x=np.zeros((32, 16), np.float32))
