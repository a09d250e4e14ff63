"""One map over a file's kernels: in order, on every core, in bounded memory.

The work is cut into shares from the cubins' sizes alone, so the parent unpacks nothing. Workers
are forked: they inherit the mapped file and the function, and only results are pickled. Those come
back through shared memory, since a listing takes as long to go through a pipe as to be made.
"""

from __future__ import annotations

import mmap
import os
import pickle
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from time import monotonic
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from treadle.sass.containers.files import Module, Selection
from treadle.sass.containers.kernel import Kernel
from treadle.sass.containers.names import Label
from treadle.support.cores import thread_count
from treadle.support.errors import Error

SMALLEST_SHARE, LARGEST_SHARE = 1 << 15, 1 << 22
_AT_ONCE = 1 << 25  # With many workers, their shares together are no larger.
# An input below this size starts in this process, and stays while it takes under that long.
SMALL_INPUT, PATIENCE = 1 << 20, 0.1
_SHARES_PER_WORKER = 2
_TRAYS_PER_WORKER, _TRAY_SIZE = 3, 1 << 26  # Only the pages that are used take memory.
_T = TypeVar("_T")


class Counter(Protocol):
    """What `cli.progress.Progress` offers."""

    total: int
    done: int
    title: str


class _Share(NamedTuple):
    """Part `part` of `parts` of a cubin's chosen kernels, by the size of their code."""

    module: Module
    part: int
    parts: int


def map_kernels(
    work: Callable[[Kernel], _T], selection: Selection, progress: Counter | None = None
) -> Iterator[tuple[Label, _T]]:
    """Each selected kernel's label with `work(kernel)`.

    `work` may be a closure. It may run in another process, so it prints nothing, changes nothing
    that the caller reads, and returns what can be pickled. Whatever it raises is raised here. So,
    at the end, is the error for a glob that matched nothing. `progress` gets its total from here.
    """
    workers, size = thread_count(), sum(module.entry.size for module in selection.modules)
    shares = deque(_shares(selection, size, workers))
    if progress:
        progress.total = progress.done + len(shares)
    matched: set[str] = set()
    patience = PATIENCE if size < SMALL_INPUT else 0.0
    with closing(_run(_Job(work, selection), shares, workers, patience)) as batches:
        for batch in batches:
            for label, result in batch:
                matched.update(selection.matches(label.name))
                yield label, result
            if progress:
                progress.done += 1
                progress.title = selection.file.path
    selection.require_matches(matched)


def _shares(selection: Selection, left: int, workers: int) -> Iterator[_Share]:
    """A cubin's kernels have many words in common, so it is best left whole. But shares shrink
    with the bytes that are `left`, so that the workers end together."""
    for module in selection.modules:
        size = min(left // (workers * _SHARES_PER_WORKER), _AT_ONCE // workers, LARGEST_SHARE)
        left -= module.entry.size
        if module.entry.size > size:
            size //= 4
        size = max(size, SMALLEST_SHARE)
        # A damaged header can claim any size.
        parts = min(module.entry.size // size + 1, 1024)
        yield from (_Share(module, part, parts) for part in range(parts))


class _Job(Generic[_T]):
    """Does shares, keeping the last cubin for the next of its shares."""

    def __init__(self, work: Callable[[Kernel], _T], selection: Selection) -> None:
        self._work = work
        self._selection = selection
        self._module: Module | None = None
        self._parts: list[list[Kernel]] = []

    def __call__(self, share: _Share) -> list[tuple[Label, _T]]:
        if share.module != self._module:
            self._module, self._parts = share.module, [[] for _ in range(share.parts)]
            kernels = self._selection.kernels_of(self._selection.file.cubin(share.module))
            before, total = 0, sum(kernel.section.size for kernel in kernels) + 1
            for kernel in kernels:
                self._parts[before * share.parts // total].append(kernel)
                before += kernel.section.size
        return [
            (Label(kernel.name, kernel.chip, share.module.number), self._work(kernel))
            for kernel in self._parts[share.part]
        ]


def _run(
    job: _Job[_T], shares: deque[_Share], workers: int, patience: float
) -> Generator[list[tuple[Label, _T]], None, None]:
    deadline = monotonic() + patience
    while shares and (min(workers, len(shares)) == 1 or monotonic() < deadline):
        yield job(shares.popleft())
    if shares:
        yield from _in_workers(job, iter(shares), min(workers, len(shares)))


def _in_workers(
    job: _Job[_T], shares: Iterator[_Share], workers: int
) -> Iterator[list[tuple[Label, _T]]]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    trays = [mmap.mmap(-1, _TRAY_SIZE) for _ in range(_TRAYS_PER_WORKER * workers)]
    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker, (job, trays))
    try:
        first = enumerate(islice(shares, len(trays)))
        pending = deque((tray, pool.submit(_do, share, tray)) for tray, share in first)
        while pending:
            tray, future = pending.popleft()
            batch = future.result()
            if batch is None:
                batch = pickle.loads(trays[tray])
            pending.extend((tray, pool.submit(_do, share, tray)) for share in islice(shares, 1))
            yield batch
    except BrokenProcessPool:
        raise Error("error: a worker process was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


_job: _Job[Any]
_trays: list[mmap.mmap]


def _start_worker(job: _Job[Any], trays: list[mmap.mmap]) -> None:
    from threading import Thread

    global _job, _trays
    _job, _trays = job, trays
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(share: _Share, tray: int) -> list[tuple[Label, Any]] | None:
    """Returns the results only if they do not fit the tray."""
    batch = _job(share)
    _trays[tray].seek(0)
    try:
        pickle.dump(batch, _trays[tray])
    except ValueError:
        return batch
    return None
