"""The parent's side of one interception: the socket for images, and the rings of launches."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from struct import Struct
from threading import Event, Thread

from treadle.sass.intercept.captures import Captures
from treadle.sass.intercept.events import COLUMNS, Process
from treadle.sass.intercept.loading import Loader
from treadle.support.errors import Error
from treadle.support.files import write_atomically

_REQUEST, _ANSWER = Struct("=Q64I"), Struct("=Q")  # An image's size and the chips; its number.
_LONGEST_FOLDER = 99  # A socket's address has little room.
_PAUSE = 0.02


class Session:
    """`launches` counts the rows of run.csv."""

    def __init__(self, captures: Captures, loader: Loader, warn: Callable[[str], None]) -> None:
        self.launches = 0
        self._captures, self._loader, self._warn = captures, loader, warn
        self._numbers: dict[tuple[bytes, frozenset[str]], int] = {}
        self._stems: dict[int, dict[str, str]] = {}
        self._ended = Event()

    @contextmanager
    def serving(self, shim: bytes) -> Iterator[dict[str, str]]:
        """Gives the environment that puts a program under interception."""
        with ExitStack() as stack:
            # A process that outlives the command may still make a ring.
            scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            self._folder = folder = stack.enter_context(scratch)
            _require_usable(folder)
            write_atomically(library := os.path.join(folder, "sass2mlir.so"), shim)
            write_atomically(
                table := os.path.join(self._captures.folder, "run.csv"), COLUMNS.encode()
            )
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(os.path.join(folder, "socket"))
            listener.listen(socket.SOMAXCONN)
            for work, argument in (self._serve, listener), (self._record, table):
                (thread := Thread(target=work, args=(argument,), daemon=True)).start()
                stack.callback(thread.join)
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            stack.callback(self._ended.set)
            # The program's own come first, since a sanitizer's runtime insists on that.
            preload = " ".join([*os.environ.get("LD_PRELOAD", "").split(), library])
            yield {**os.environ, "LD_PRELOAD": preload, "SASS2MLIR_FOLDER": folder}

    def _serve(self, listener: socket.socket) -> None:
        while not self._ended.is_set():
            with suppress(OSError), listener.accept()[0] as line, line.makefile("rb") as stream:
                request = stream.read(_REQUEST.size)
                size, *chips = _REQUEST.unpack(request.ljust(_REQUEST.size, b"\0"))
                if size and len(image := stream.read(size)) == size:
                    gpus = frozenset(f"sm_{chip}" for chip in chips if chip)
                    line.sendall(_ANSWER.pack(self._number(image, gpus)))

    def _number(self, image: bytes, gpus: frozenset[str]) -> int:
        """An image that comes again, from any process, is not worked on again."""
        key = blake2b(image).digest(), gpus
        if key not in self._numbers:
            number = self._numbers[key] = len(self._numbers) + 1
            try:
                self._stems[number], instead = self._loader.load(image, gpus)
                if instead:
                    write_atomically(os.path.join(self._folder, f"{number}.image"), instead)
            except Exception as error:  # Whatever it is, the program must get its answer.
                self._warn(f"the original is loaded: {type(error).__name__}: {error}")
        return self._numbers[key]

    def _record(self, table: str) -> None:
        processes: dict[str, Process] = {}
        is_last, is_writable = False, True
        while not is_last:
            is_last = self._ended.wait(_PAUSE)
            processes = {
                path: processes.get(path) or Process(path, self._captures, self._stems, self._warn)
                for path in map(str, sorted(Path(self._folder).glob("*.ring")))
            }
            rows = [row for process in processes.values() for row in process.rows()]
            try:
                if rows and is_writable:
                    with open(table, "a", encoding="utf-8", newline="") as file:
                        file.writelines(rows)
                    self.launches += len(rows)
            except OSError as error:  # The rings must still be emptied, or the program would wait.
                is_writable = False
                self._warn(f"{table} ends early: {error.strerror}")


def _require_usable(folder: str) -> None:
    if set(folder) & set(": ") or len(os.fsencode(folder)) > _LONGEST_FOLDER:
        problem = "is too long, or has a space or a colon"
    elif os.statvfs(folder).f_flag & os.ST_NOEXEC:
        problem = "does not allow libraries to be loaded"
    else:
        return
    raise Error(f"error: the temporary folder {os.path.dirname(folder)} {problem}; set TMPDIR")
