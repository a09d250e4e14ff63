"""Outside witnesses for conformance tests. They are downloaded or installed, never committed."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from platformdirs import user_cache_path

_WHEEL = "hrx-solutions==0.3.0"
_PLATFORM = "manylinux_2_28_x86_64"
_SHA256 = "20cf02ee24c71695143bf313f9ff1339758cdf9b1825c400d322252877b7e216"
_FOLDER = "hrx_solutions/loom-pipeline/llm"


def require(condition, what):
    """Skip the test if a witness is missing, or fail it in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"missing: {what}")


def published_library():
    """The folder of the 56 .loom files in the hrx-solutions 0.3.0 wheel."""
    folder = user_cache_path("treadle-witnesses") / f"hrx-solutions-{_SHA256[:12]}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with zipfile.ZipFile(_download(Path(scratch))) as wheel:
                wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith(_FOLDER)])
            with suppress(OSError):  # Another process got there first.
                Path(scratch, _FOLDER).rename(folder)
    return folder


def _download(folder):
    options = ["--no-deps", "--only-binary=:all:", f"--platform={_PLATFORM}", f"--dest={folder}"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", *options, _WHEEL],
        capture_output=True,
        text=True,
    )
    require(pip.returncode == 0, f"the wheel {_WHEEL}: {pip.stderr.strip()}")
    (wheel,) = folder.glob("*.whl")
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() == _SHA256
    return wheel
