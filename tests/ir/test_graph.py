import random

from treadle.ir.graph import dominators, reverse_postorder, strongly_connected


def random_graph(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 10)
    return {node: rng.choices(range(size), k=rng.randint(0, 3)) for node in range(size)}


def reached(graph, start, avoiding=None):
    seen, pending = set(), [start]
    while pending:
        node = pending.pop()
        if node not in seen and node != avoiding:
            seen.add(node)
            pending += graph[node]
    return seen


def dominates(parents, first, second):
    while second != first and parents[second] != second:
        second = parents[second]
    return second == first


def test_a_dominator_is_a_node_that_every_path_needs():
    for graph in map(random_graph, range(300)):
        parents = dominators(0, graph.get)
        assert set(parents) == reached(graph, 0)
        for first in parents:
            for second in parents:
                assert dominates(parents, first, second) == (second not in reached(graph, 0, first))


def test_components_reach_each_other_and_follow_what_they_lead_to():
    for graph in map(random_graph, range(300)):
        components = strongly_connected(graph, graph.get)
        place = {node: at for at, component in enumerate(components) for node in component}
        assert sum(map(len, components)) == len(graph)
        for node in graph:
            mutual = {other for other in reached(graph, node) if node in reached(graph, other)}
            assert set(components[place[node]]) == mutual
            assert all(place[successor] <= place[node] for successor in graph[node])


def test_a_join_comes_after_both_of_its_branches():
    order = reverse_postorder("a", {"a": "bc", "b": "d", "c": "d", "d": "a", "e": "a"}.get)
    assert (order[0], sorted(order[1:3]), order[3:]) == ("a", ["b", "c"], ["d"])


def test_depth_is_no_limit():
    def ring(node):
        return [(node + 1) % 20_000]

    assert dominators(0, ring)[19_999] == 19_998
    assert len(strongly_connected([0], ring)) == 1
