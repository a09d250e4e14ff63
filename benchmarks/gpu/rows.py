"""What a job finds, as lines of a table and as JSON."""

import json
import traceback
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from textwrap import shorten
from threading import Lock

from treadle.support.files import write_atomically

OK, SKIPPED, WRONG, FAILED, MET, MISSED = "ok", "skipped", "WRONG", "FAILED", "met", "missed"
_MOST_REPEATED = 20  # Lines, so that the end of the output holds the whole summary.


@dataclass
class Row:
    """Times among the `figures` are in nanoseconds."""

    name: str
    status: str = OK
    note: str = ""
    figures: dict = field(default_factory=dict)
    part: str = ""

    def __str__(self) -> str:
        return f"{self.part:9} {self.status:7} {self.name:44} {shorten(self.note, 360)}".rstrip()


def row_for(name: str, error: BaseException) -> Row:
    """An `AssertionError` is a wrong answer. What lacks a package is skipped."""
    cause = error
    while cause:
        if isinstance(cause, ModuleNotFoundError) and not _is_ours(cause.name):
            return Row(name, SKIPPED, f"needs {cause.name}")
        cause = cause.__cause__
    figures = {"traceback": "".join(traceback.format_exception(error))}
    if isinstance(error, AssertionError) and str(error):
        return Row(name, WRONG, str(error), figures)
    return Row(name, FAILED, f"{type(error).__name__}: {error}", figures)


def _is_ours(module: str | None) -> bool:
    root = Path(__file__).parents[2]
    name = (module or "treadle").partition(".")[0]
    return name in ("treadle", "benchmarks", "examples") or (root / f"tests/{name}.py").exists()


class Table:
    """The file is whole after each row, so a run that is cut short keeps what it has found."""

    def __init__(self, path: Path, facts: dict) -> None:
        self.rows: list[Row] = []
        self._path, self._facts, self._lock = path, facts, Lock()

    def add(self, part: str, row: Row) -> None:
        with self._lock:
            row.part = part
            self.rows.append(row)
            print(row, flush=True)
            report = {"machine": self._facts, "rows": list(map(asdict, self.rows))}
            write_atomically(str(self._path), json.dumps(report, indent=1).encode())

    def faults(self) -> list[Row]:
        return [row for row in self.rows if row.status in (WRONG, FAILED)]

    def summary(self) -> str:
        counts = Counter(row.status for row in self.rows)
        reasons = Counter(row.note for row in self.rows if row.status == SKIPPED)
        lines = [f"{count} skipped: {reason}" for reason, count in reasons.items()]
        lines += map(str, self.faults()[:_MOST_REPEATED])
        totals = ", ".join(f"{count} {status}" for status, count in counts.items())
        return "\n".join([*lines, f"{totals}; all of it is in {self._path}"])
