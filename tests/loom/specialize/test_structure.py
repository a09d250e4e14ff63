"""Control-flow graphs, run after structuring, against a direct walk of the same graph."""

import random

import numpy as np
import pytest
from sketches import interpret, sketch

from treadle import Error
from treadle.devices import Library, device_named
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text

ITEMS = 40
FUEL = 30


def random_graph(rng):
    """For each block, None if it returns, or where it goes on each side of its test."""
    size = rng.randint(2, 9)
    return [
        None if at and rng.random() < 0.15 else (rng.randrange(size), rng.randrange(size))
        for at in range(size)
    ]


def walk(graph, fixed, state):
    at = 0
    for fuel in range(FUEL, -1, -1):
        state = (state * 13 + at + 1) % 8191
        if graph[at] is None or not fuel:
            return state * 16 + at
        at = graph[at][not fixed.get(at, state & 4)]
    raise AssertionError


def graph_text(graph, fixed):
    """A node is five blocks. Its state enters as an argument, and leaves loops directly."""
    lines = ["func.def @walk(%seed: index) -> (index) {"]
    lines += [f"%k{n} = index.constant {n} : index" for n in {*range(17), FUEL, 8191}]
    lines.append(f"cfg.br ^n0(%seed: index, %k{FUEL}: index)")
    for at, ways in enumerate(graph):
        lines += [
            f"^n{at}(%old{at}: index, %fuel{at}: index):",
            f"%wide{at} = index.madd %old{at}, %k13, %k{at + 1} : index",
            f"%new{at} = index.rem %wide{at}, %k8191 : index",
        ]
        if ways is not None:
            lines += [
                f"%spent{at} = index.cmp eq, %fuel{at}, %k0 : index",
                f"cfg.cond_br %spent{at}, ^end{at}, ^test{at}",
                f"^test{at}:",
                f"%less{at} = index.sub %fuel{at}, %k1 : index",
                f"%bit{at} = index.andi %new{at}, %k4 : index",
                f"%set{at} = index.cmp ne, %{f'k{fixed[at]}' if at in fixed else f'bit{at}'}, %k0"
                " : index",
                f"cfg.cond_br %set{at}, ^yes{at}, ^no{at}",
                f"^yes{at}:\ncfg.br ^n{ways[0]}(%new{at}: index, %less{at}: index)",
                f"^no{at}:\ncfg.br ^n{ways[1]}(%new{at}: index, %less{at}: index)",
                f"^end{at}:",
            ]
        lines += [
            f"%result{at} = index.madd %new{at}, %k16, %k{at} : index",
            f"func.return %result{at} : index",
        ]
    return "\n".join([*lines, "}\n"])


def reachable(graph):
    seen = [0]
    for at in seen:
        seen += {*(graph[at] or ())} - {*seen}
    return [graph[at] and tuple(map(seen.index, graph[at])) for at in seen]


STORE_WALK = f"""
%out = buffer.view %memory[%o0] : buffer -> view<{ITEMS}xindex>
%result = func.call @walk(%id) : (index) -> (index)
view.store %result, %out[%id] : index, view<{ITEMS}xindex>
"""


@pytest.mark.parametrize(("device", "graphs"), [("reference", 120), ("cpu", 8)])
def test_random_graphs(device, graphs):
    for seed in range(graphs):
        rng = random.Random(seed)
        graph = reachable(random_graph(rng))
        fixed = {at: rng.randrange(2) for at in range(len(graph)) if rng.random() < 0.2}
        text = graph_text(graph, fixed) + sketch(STORE_WALK, "%memory: buffer", size=ITEMS)
        out = np.zeros(ITEMS, np.int64)
        Library(parse_text(text), device_named(device)).launcher("k")(out)
        assert out.tolist() == [walk(graph, fixed, item) for item in range(ITEMS)], seed


def test_work_items_meet_again_after_a_divergent_loop_with_two_exits():
    body = """
    cfg.br ^head(%c0: index)
    ^head(%i: index):
    %mine = index.cmp eq, %i, %id : index
    cfg.cond_br %mine, ^join, ^more
    ^more:
    %next = index.add %i, %c1 : index
    %far = index.cmp sge, %next, %c5 : index
    cfg.cond_br %far, ^join, ^back
    ^back:
    cfg.br ^head(%next: index)
    ^join:
    kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)
    %steps = index.cast %i : index to i32
    %all = kernel.subgroup.reduce<addi> %steps : i32
    view.store %all, %out[%id] : i32, $out
    """
    out = np.zeros(8, np.int32)
    interpret(body, size=8, out=out)
    assert out.tolist() == [0 + 1 + 2 + 3 + 4 * 4] * 8


def test_a_view_leaves_a_loop_with_the_size_that_its_type_names():
    body = """
    cfg.br ^head(%c0: index)
    ^head(%i: index):
    %skip = index.cmp slt, %i, %id : index
    %next = index.add %i, %c1 : index
    cfg.cond_br %skip, ^back, ^make
    ^make:
    %n = index.add %next, %c1 : index
    %rows = buffer.view %x_buffer[%o0] : buffer -> view<2x[%n]xi32>
    %odd = index.andi %i, %c1 : index
    %stop = index.cmp eq, %odd, %c1 : index
    cfg.cond_br %stop, ^done, ^back
    ^back:
    cfg.br ^head(%next: index)
    ^done:
    %value = view.load %rows[1, 0] : view<2x[%n]xi32> -> i32
    view.store %value, %out[%id] : i32, $out
    """
    out = np.zeros(4, np.int32)
    interpret(body, size=4, x=np.arange(16, dtype=np.int32), out=out)
    assert out.tolist() == [3, 3, 5, 5]


def test_exit_lets_the_others_pass_a_barrier():
    body = """
    %late = index.cmp sge, %id, %c5 : index
    kernel.exit %late : i1 {
      view.store %i7, %out[%id] : i32, $out
    }
    %first = index.cmp eq, %id, %c0 : index
    kernel.exit %first : i1
    kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)
    %left = kernel.subgroup.reduce<addi> %i1 : i32
    view.store %left, %out[%id] : i32, $out
    """
    out = np.zeros(8, np.int32)
    interpret(body, size=8, out=out)
    assert out.tolist() == [0, 4, 4, 4, 4, 7, 7, 7]


def diamonds(count):
    return "\n".join(
        f"cfg.cond_br %p, ^a{n}, ^b{n}\n^a{n}:\ncfg.br ^j{n}(%i1: i32)\n"
        f"^b{n}:\ncfg.br ^j{n}(%i2: i32)\n^j{n}(%v{n}: i32):"
        for n in range(count)
    )


def test_a_long_chain_of_diamonds_becomes_a_flat_list_of_ifs():
    body = specialize(
        parse_text(sketch(diamonds(600) + "\nscf.schedule.fence", "%p: i1")), "k"
    ).body
    branches = [op for op in body.ops if op.name == "scf.if"]
    assert len(branches) == 600
    assert all(op["condition"] is body.args[0] and len(op.results) == 1 for op in branches)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("kernel.exit %p : i1\n" * 200, "nest more than 100 deep"),
        (
            "cfg.br ^a\n^a:\n%t = index.cmp eq, %c1, %c1 : index\ncfg.cond_br %t, ^a, ^b\n^b:",
            "ever",
        ),
    ],
    ids=["deep", "endless"],
)
def test_refusals(body, message):
    with pytest.raises(Error, match=message):
        specialize(parse_text(sketch(body, "%p: i1")), "k")
