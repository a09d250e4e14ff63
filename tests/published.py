"""The published Qwen kernels, linked against each other, with the config that their cases need."""

from functools import cache
from pathlib import Path

import pytest
from witnesses import published_library

from treadle.checks.plan import Plan
from treadle.devices import Library
from treadle.devices.names import device_named
from treadle.loom.config import parse_config
from treadle.loom.link.running import checks_of, read_linked

CONFIG = Path(__file__).with_name("published_config.jsonc")


@cache
def cases():
    """Each case, after the linked module of its file."""
    folder, config = published_library(), parse_config([], [str(CONFIG)])
    paths = [path for path in sorted(folder.rglob("*.loom")) if "\ncheck.case" in path.read_text()]
    modules = [read_linked(str(path), [str(folder)], config, checks_of)[0] for path in paths]
    return [(module, case) for module in modules for case in Plan(module).cases.values()]


def expects(case):
    return any(op.name.startswith("check.expect.") for op in case.steps)


@cache
def library_on(module, *device):
    return Library(module, device_named(*device), parse_config([], [str(CONFIG)]))


def share(count, every):
    """The numbers below `count`, as parameters. All but a share of them need `--whole-library`."""
    slow = pytest.mark.whole_library
    return [pytest.param(n, marks=slow if n % every else ()) for n in range(count)]
