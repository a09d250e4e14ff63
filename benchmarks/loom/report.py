"""Measurements as a table, as JSON and as a chart."""

import json
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from treadle.support.timing import readable


class Row(NamedTuple):
    """The best seconds per launch of Treadle and of one peer."""

    case: str
    peer: str
    seconds: float
    peer_seconds: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


def report(rows: list[Row], machine: dict[str, object], folder: Path) -> None:
    groups = {row.peer: [each for each in rows if each.peer == row.peer] for row in rows}
    means = {peer: geometric_mean(row.speedup for row in group) for peer, group in groups.items()}
    title = f"{machine['cpu']}, {machine['threads']} threads"
    for peer, group in groups.items():
        table = Table("Kernel", "Treadle", peer, "Treadle's speed", title=title)
        for column in table.columns[1:]:
            column.justify = "right"
        for row in group:
            times = readable(row.seconds * 1e9), readable(row.peer_seconds * 1e9)
            table.add_row(row.case, *times, f"{row.speedup:.2f}x", end_section=row is group[-1])
        table.add_row("geometric mean", "", "", f"{means[peer]:.2f}x")
        Console().print(table)
    records = [{**row._asdict(), "speedup": row.speedup} for row in rows]
    results = {"machine": machine, "rows": records, "geometric_mean": means}
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    _chart(groups, means, title, folder / "results.svg")


def _chart(groups: dict[str, list[Row]], means: dict[str, float], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    heights = [len(group) for group in groups.values()]
    figure = Figure((7, 0.32 * sum(heights) + 0.9 * len(heights) + 0.4), layout="constrained")
    panels = figure.subplots(len(groups), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (peer, group) in zip(panels, groups.items(), strict=True):
        bars = axes.barh([row.case for row in group], [row.speedup for row in group], 0.7)
        axes.bar_label(bars, fmt="{:.2f}x", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xlabel(f"times the speed of {peer} (geometric mean {means[peer]:.2f})")
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Treadle on {title}")
    figure.savefig(path)
