"""The folder that keeps a benchmark run: its results, its compiled kernels and a manifest."""

from __future__ import annotations

import os
from collections import Counter
from urllib.parse import quote

from treadle.checks.reports import Report, encode
from treadle.support.files import make_folder, write_atomically

_COUNTED = (
    "fixture_read",
    "file_output",
    "compile_report",
    "artifact_manifest",
    "target_artifact",
    "target_listing",
)


class Bundle:
    """`files` gives the kind of each file that the run read or wrote, by its path."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files: dict[str, str] = {}
        make_folder(folder)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def keep(self, kind: str, name: str, data: bytes) -> Report:
        """Store an artifact, and give the field that points to it."""
        make_folder(self.path(f"{kind}s"))
        path = self.path(f"{kind}s/{quote(name, safe='')}")
        write_atomically(path, data)
        self.files[path] = kind
        return {f"{kind}_path": path}

    def write_manifest(self, run: Report) -> None:
        files = [
            {"kind": kind, "path": path, "size": found.st_size, "mtime_ns": found.st_mtime_ns}
            for path, kind in self.files.items()
            if os.path.isfile(path) and (found := os.stat(path))
        ]
        write_atomically(self.path("manifest.json"), encode({**run, "files": files}))


def file_counts(files: dict[str, str]) -> Report:
    counts = Counter(files.values())
    return {f"{kind}_count": counts[kind] for kind in _COUNTED}
