"""Reads each process's ring of events, and writes a row of run.csv for each launch.

A ring is a count of the bytes written, a count of those read, and the text. Handles are in hex, and
each line ends in a null:

    load HANDLE IMAGE          a module or a library of an image, by the number that we gave it
    refused IMAGE STATUS       the driver would not take our replacement
    get HANDLE OWNER NAME      a function or a kernel
    alias HANDLE OTHER         a handle of the same image, and of the same name if that has one
    name HANDLE NAME           what the driver calls a handle
    launch HANDLE STREAM SIZES
    graph GRAPH                an executable graph, whose nodes follow
    node HANDLE GRAPH SIZES
    replay GRAPH STREAM
"""

from __future__ import annotations

import csv
import fcntl
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from struct import Struct

from treadle.sass.intercept.captures import Captures

COLUMNS = "kernel,grid_x,grid_y,grid_z,block_x,block_y,block_z,shared_bytes,stream,pid,files\r\n"
_COUNTS, _RING = Struct("=QQ"), 1 << 22
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class Process:
    """`stems` has the captured kernels of each image."""

    def __init__(
        self,
        path: str,
        captures: Captures,
        stems: Mapping[int, Mapping[str, str]],
        warn: Callable[[str], None],
    ) -> None:
        self._path, self._pid = path, os.path.basename(path).partition(".")[0]
        self._captures, self._stems, self._warn = captures, stems, warn
        self._handles: dict[str, tuple[int, str]] = {}  # The image and the name of each.
        self._cells: dict[tuple[int, str], tuple[str, str] | None] = {}
        self._graphs: dict[str, list[tuple[tuple[int, str], str]]] = {}

    def rows(self) -> Iterator[str]:
        """For the launches since the last call."""
        handles, unknown = self._handles, (0, "")
        known: dict[str, list[str]] = {}  # Launches repeat, and must be read as fast as they come.
        for line in self._lines():
            if line in known:
                yield from known[line]
                continue
            if not line.startswith(("launch", "replay")):
                known.clear()
            match line.split(" ", 3):
                case "launch", handle, stream, sizes:
                    known[line] = [*self._row(handles.get(handle, unknown), sizes, stream)]
                    yield from known[line]
                case "load", handle, image:
                    handles[handle] = int(image), ""
                case "get", handle, owner, name:
                    handles[handle] = handles.get(owner, unknown)[0], name
                case "alias", handle, other:
                    handles[handle] = handles.get(other, unknown)
                case "name", handle, *words:
                    known_image, old = handles.get(handle, unknown)
                    name = " ".join(words)
                    handles[handle] = known_image if old in ("", name) else 0, name
                case "graph", graph:
                    self._graphs[graph] = []
                case "node", handle, graph, sizes:
                    self._graphs[graph].append((handles.get(handle, unknown), sizes))
                case "replay", graph, stream:
                    nodes = self._graphs.get(graph, ())
                    known[line] = [row for node in nodes for row in self._row(*node, stream)]
                    yield from known[line]
                case "refused", _, status:
                    refusal = f"the driver refused a patched image with error {status}"
                    self._warn(f"the original is loaded: {refusal}")

    def _row(self, kernel: tuple[int, str], sizes: str, stream: str) -> Iterator[str]:
        if kernel not in self._cells:
            image, name = kernel
            stem = self._stems.get(image, {}).get(name, "")
            self._cells[kernel] = (_cell(name), stem) if self._captures.wants(name) else None
        if cells := self._cells[kernel]:
            yield f"{cells[0]},{sizes},0x{stream},{self._pid},{cells[1]}\r\n"

    def _lines(self) -> list[str]:
        with open(self._path, "r+b", buffering=0) as file:
            ring, is_over = file.fileno(), False
            with suppress(OSError):
                fcntl.flock(ring, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_over = True
            written, read = _COUNTS.unpack(file.read(_COUNTS.size).ljust(_COUNTS.size, b"\0"))
            if written == read:
                if is_over and written:  # Each ring takes megabytes, and processes may be many.
                    os.unlink(self._path)
                return []
            at, size = read % _RING, written - read
            text = os.pread(ring, min(size, _RING - at), _COUNTS.size + at)
            text += os.pread(ring, size - len(text), _COUNTS.size)
            os.pwrite(ring, written.to_bytes(8, "little"), 8)
        return text.decode(errors="replace").split("\0")[:-1]


def _cell(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    csv.writer(cell := io.StringIO()).writerow(["'" * text.startswith(_FORMULA) + text])
    return cell.getvalue().removesuffix("\r\n")
