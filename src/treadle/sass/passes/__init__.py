"""Rewrites kernels: lift, run passes, repair, check, patch. docs/sass-rewriting.md is the manual.

    config = load_config("flash.toml", plugins="passes/", report_only=False)    # or an `Error`
    data, outcomes = apply_to_cubin(Cubin(data), config)        # in this process
    data, outcomes, rivals = apply_to_file(selection, config)   # any file, on every core
    for outcome in outcomes:
        outcome.lines(), outcome.problem                # what was found; why it was left, if so

    data = replace_kernels(Cubin(data), {name: function})       # edited by hand; or `Refused`

Applying raises nothing for a kernel: one that fails is left as it was. If no kernel changes,
`data` is the input's bytes.
"""

from treadle.sass.passes.config import Config, load_config
from treadle.sass.passes.engine import Outcome, apply_to_cubin, apply_to_file
from treadle.sass.passes.overlay import replace_kernels
from treadle.sass.passes.sites import Site, remove

__all__ = [
    "Config",
    "Outcome",
    "Site",
    "apply_to_cubin",
    "apply_to_file",
    "load_config",
    "remove",
    "replace_kernels",
]
