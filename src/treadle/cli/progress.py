"""How far a long run has come, as a bar on a terminal's stderr, and whether Ctrl-C has ended it.

Until the bar is due nothing is imported or drawn. It is erased for other output, and at the end.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, RLock, Thread
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, TypeVar

from treadle.cli.tool import write_output
from treadle.support.files import write_pieces

if TYPE_CHECKING:
    import rich.progress

DELAY = 2.0
_TICK = 0.25
_T = TypeVar("_T")


class Progress:
    """Counts `total` steps. Unless `ticking`, it draws only between them, to spare a timing."""

    def __init__(self, total: int, ticking: bool = True) -> None:
        self.total = total
        self.done = 0
        self.title = ""
        self.interrupted = False
        self._start = monotonic()
        self._is_shown = sys.stderr.isatty()
        self._ticking = ticking
        self._bar: rich.progress.Progress | None = None
        self._lock = RLock()
        self._ended = Event()

    def __enter__(self) -> Self:
        if self._is_shown and self._ticking:
            Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        with self._lock:
            self._is_shown = False
            self._erase()

    def until_interrupted(self, items: Iterable[_T]) -> Iterator[_T]:
        """The items that were finished before Ctrl-C."""
        try:
            yield from () if self.interrupted else items
        except KeyboardInterrupt:
            self.interrupted = True

    def track(self, title: str, items: Iterable[_T]) -> Iterator[_T]:
        """The same, with each item as a step."""
        self.title = title
        for item in self.until_interrupted(items):
            self.done += 1
            yield item

    def mark(self) -> dict[str, bool]:
        """What a report gains if it is cut short."""
        return {"interrupted": True} if self.interrupted else {}

    def status(self, failed: bool) -> int:
        if self.interrupted:
            print(f"interrupted after {self.done} of {self.total}", file=sys.stderr)
            return 130
        return int(failed)

    def rows(self, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """A benchmark run's rows, each result a step. The bar is aside while one is looked at."""
        for row in rows:
            self.done += "benchmark_result" in row
            if row["row"] in ("compile", "sample"):
                self.title = f"@{row['benchmark']}"
            with self.aside():
                yield row

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Whatever prints goes inside this."""
        with self._lock:
            self._erase()
            yield
            if self._is_shown:
                sys.stdout.flush()
                self._draw()

    def note(self, text: str) -> None:
        with self.aside():
            print(text, file=sys.stderr)

    def write(self, pieces: Iterable[bytes], output: str | None) -> None:
        """Writes results as they come: to a file, whole or not at all, or else to stdout."""
        if output and output != "-":
            write_pieces(output, pieces)
            return
        for piece in pieces:
            with self.aside():
                write_output("-", piece)

    def _tick(self) -> None:
        while not self._ended.wait(_TICK):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        elapsed = monotonic() - self._start
        if not self._is_shown or self.interrupted or elapsed < DELAY:
            return
        bar = self._bar = self._bar or _bar(self.total)
        clock = "{}:{:02}".format(*divmod(int(elapsed), 60))
        bar.update(bar.task_ids[0], completed=self.done, description=self.title, clock=clock)
        bar.refresh() if bar.live.is_started else bar.start()

    def _erase(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _bar(total: int) -> rich.progress.Progress:
    from rich import console, progress

    terminal = console.Console(file=sys.stderr)
    bar = progress.Progress(
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[clock]}"),
        progress.TextColumn("{task.description}", markup=False),
        console=terminal,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not terminal.is_interactive,
    )
    bar.add_task("", total=total, clock="")
    return bar
