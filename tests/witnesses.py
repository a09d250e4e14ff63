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


def require(condition, what):
    """Skip the test if a witness is missing, or fail it in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"missing: {what}")


def share(cases, *quick):
    """The cases as parameters, of which all but the `quick` ones wait for --whole-library."""
    return [pytest.param(x, marks=[pytest.mark.whole_library] * (x not in quick)) for x in cases]


def published_library():
    """The folder of the 56 .loom files in the hrx-solutions 0.3.0 wheel."""
    digest = "20cf02ee24c71695143bf313f9ff1339758cdf9b1825c400d322252877b7e216"
    member = "hrx_solutions/loom-pipeline/llm"
    return from_wheel("hrx-solutions==0.3.0", "manylinux_2_28_x86_64", digest, member)


def from_wheel(requirement, platform, digest, member):
    """A file or folder of a wheel with this SHA-256, downloaded once."""
    from platformdirs import user_cache_path

    kept = user_cache_path("treadle-witnesses") / f"{digest[:12]}-{member.replace('/', '-')}"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            download = _download(requirement, platform, Path(scratch))
            assert hashlib.sha256(download.read_bytes()).hexdigest() == digest
            with zipfile.ZipFile(download) as wheel:
                wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith(member)])
            with suppress(OSError):  # Another process got there first.
                Path(scratch, member).rename(kept)
    return kept


def _download(requirement, platform, folder):
    options = ["--no-deps", "--only-binary=:all:", f"--platform={platform}", f"--dest={folder}"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", *options, requirement],
        capture_output=True,
        text=True,
    )
    require(pip.returncode == 0, f"the wheel {requirement}: {pip.stderr.strip()}")
    (wheel,) = folder.glob("*.whl")
    return wheel
