"""Graph algorithms over any hashable nodes. None recurses, so a graph may be of any depth."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reverse_postorder(entry: Node, successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nodes that `entry` reaches, each before its successors but for back edges."""
    return _postorder(entry, successors, set())[::-1]


def dominators(entry: Node, successors: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """The immediate dominator of each node that `entry` reaches, in reverse postorder.

    The entry maps to itself. The method is Cooper, Harvey and Kennedy's iteration.
    """
    order = reverse_postorder(entry, successors)
    number = {node: at for at, node in enumerate(order)}
    predecessors: list[list[int]] = [[] for _ in order]
    # Latest first, so that many ways into one node walk up the tree once between them.
    for at, node in reversed(list(enumerate(order))):
        for successor in successors(node):
            predecessors[number[successor]].append(at)
    parent = [0] + [-1] * (len(order) - 1)
    changed = True
    while changed:
        changed = False
        for at in range(1, len(order)):
            common, *others = (before for before in predecessors[at] if parent[before] >= 0)
            for other in others:
                while other != common:
                    other, common = min(other, common), parent[max(other, common)]
            changed |= parent[at] != common
            parent[at] = common
    return {node: order[parent[at]] for at, node in enumerate(order)}


def strongly_connected(
    nodes: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> list[list[Node]]:
    """The components among all that `nodes` reach. Each comes after those that it leads to."""
    seen: set[Node] = set()
    order = [
        done for node in nodes if node not in seen for done in _postorder(node, successors, seen)
    ]
    predecessors: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for successor in successors(node):
            predecessors[successor].append(node)
    seen.clear()
    return [
        _postorder(node, predecessors.__getitem__, seen)[::-1]
        for node in reversed(order)
        if node not in seen
    ][::-1]


def _postorder(
    entry: Node, successors: Callable[[Node], Iterable[Node]], seen: set[Node]
) -> list[Node]:
    seen.add(entry)
    order = []
    path = [(entry, iter(successors(entry)))]
    while path:
        for node in path[-1][1]:
            if node not in seen:
                seen.add(node)
                path.append((node, iter(successors(node))))
                break
        else:
            order.append(path.pop()[0])
    return order
