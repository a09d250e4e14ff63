"""A run's measurements as a table, as JSON and as a chart."""

import json
import sys
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.peak import Peak
from benchmarks.problems import SCALES, Problem
from benchmarks.processes import OURS
from treadle.support.timing import readable

FLOOR = 0.9


class Row(NamedTuple):
    """The best seconds per call of each contestant that gave the right answer."""

    problem: Problem
    seconds: dict[str, float]
    disturbed: list[str]  # Those who never had the cores to themselves.

    def cell(self, who: str) -> str:
        time = readable(self.seconds[who] * 1e9) if who in self.seconds else "-"
        return "?" * (who in self.disturbed) + time

    @property
    def fastest_peer(self) -> str | None:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.get, default=None)

    @property
    def speedup(self) -> float | None:
        if OURS in self.seconds and self.fastest_peer:
            return self.seconds[self.fastest_peer] / self.seconds[OURS]
        return None


class Run(NamedTuple):
    rows: list[Row]
    peers: list[str]
    machine: dict[str, object]
    peak: Peak  # It is measured only beside f32 matmul.
    reused: bool

    @property
    def title(self) -> str:
        title = "{target} on {cpu}, {threads} threads".format(**self.machine)
        return title + ("; peers' times REUSED from an earlier run" if self.reused else "")


def report(run: Run, stem: Path) -> None:
    results = _results(run)
    _print(run, results)
    stem.with_suffix(".json").write_text(json.dumps(results, indent=2) + "\n")
    if results["geometric_mean"] and not run.reused:
        _chart(run, results["geometric_mean"], stem.with_suffix(".svg"))
        print(f"Wrote {stem}.json and {stem}.svg", file=sys.stderr)


def _results(run: Run) -> dict:
    ratios = {row.problem.name: row.speedup for row in run.rows if row.speedup}
    peak = run.peak.flops
    shares = {
        problem.name: {who: 2 * prod(problem.size) / t / peak for who, t in seconds.items()}
        for problem, seconds, _ in run.rows
        if problem.example.name == "matmul"
    }
    rows = [
        {
            "name": r.problem.name,
            "seconds": r.seconds,
            "peer": r.fastest_peer,
            "speedup": r.speedup,
            "disturbed": r.disturbed,
        }
        for r in run.rows
    ]
    return {
        "machine": run.machine,
        "peers_reused": run.reused,
        "rows": rows,
        "geometric_mean": geometric_mean(ratios.values()) if ratios else None,
        "rows_compared": len(ratios),
        "slow_rows": {name: ratio for name, ratio in ratios.items() if ratio < FLOOR},
        "fma_peak_gflops": peak / 1e9 or None,
        "peak_disturbed": bool(peak) and not run.peak.quiet,
        "share_of_peak": shares,
    }


def _print(run: Run, results: dict) -> None:
    who = [OURS, *run.peers]
    table = Table("kernel", *who, "speed", "beside", box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for column in table.columns[1:-1]:
        column.justify = "right"
    for row in run.rows:
        speed = f"{row.speedup:.2f}x" if row.speedup else "-"
        table.add_row(row.problem.name, *map(row.cell, who), speed, row.fastest_peer)
    print(run.title)
    Console(width=130).print(table)
    if mean := results["geometric_mean"]:
        counted = f"{results['rows_compared']} of {len(run.rows)} rows"
        print(f"Geometric mean beside the fastest peer of each row: {mean:.2f}x over {counted}")
        slow = [f"{name} ({ratio:.2f}x)" for name, ratio in results["slow_rows"].items()]
        print(f"Under {FLOOR}x: {', '.join(slow) or 'none'}")
    if busy := sum(bool(row.disturbed) for row in run.rows):
        print(f"?: other processes were busy, in {busy} rows; those times may be too long")
    if peak := results["fma_peak_gflops"]:
        doubt = "" if run.peak.quiet else " (? on busy cores, so the shares may be too high)"
        print(f"f32 FMA peak: {peak:.0f} GFLOP/s{doubt}")
    for name, shares in results["share_of_peak"].items():
        print(f"  {name}: " + ", ".join(f"{who} {share:.0%}" for who, share in shares.items()))


def _chart(run: Run, mean: float, path: Path) -> None:
    """A column for each example and a mark for each size, on a logarithmic scale."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in run.rows if row.speedup]
    names = list(dict.fromkeys(row.problem.example.name for row in rows))
    style = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    with rc_context(style | {"font.sans-serif": ["DejaVu Sans", "Arial"]}):
        figure = Figure((8.5, 3.9), layout="constrained")
        axes = figure.subplots()
        for scale, marker, colour in zip(
            SCALES, "osD", ("#9ecae1", "#3182bd", "#08306b"), strict=True
        ):
            chosen = [row for row in rows if row.problem.scale == scale]
            places = [names.index(row.problem.example.name) for row in chosen]
            ratios = [row.speedup for row in chosen]
            axes.plot(places, ratios, marker, color=colour, markersize=5, label=scale)
        axes.axhline(1, color="black", linewidth=0.9)
        axes.axhline(mean, color="#d95f02", linestyle="--", label=f"geometric mean {mean:.2f}x")
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.grid(color="#e8e8e8")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        axes.set_title(f"Treadle's speed over the fastest of {', '.join(run.peers)}", loc="left")
        axes.set_title(run.title, loc="right", fontsize=8, color="#666666")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
