"""`treadle.load`, which also takes the artifact of a Python kernel."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import wraps
from typing import Any

from treadle import devices
from treadle.intent.providers import DESCRIPTION
from treadle.support.errors import Error


@wraps(devices.load, assigned=["__doc__"])
def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    config: Mapping[str, object] | None = None,
    libraries: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike) or not os.path.exists(os.fspath(path) + DESCRIPTION):
        return devices.load(path, device, config, libraries)
    if config or libraries:
        raise Error(f"{path}: error: config and libraries are for Loom files")
    from treadle.intent.providers.launching.deployed import Deployed

    return Deployed(os.fspath(path), device)
