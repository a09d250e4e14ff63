"""`sass2mlir apply`: runs passes over a file's kernels, and writes the patched file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence

from treadle.cli.options import protect_inputs
from treadle.cli.progress import Progress
from treadle.cli.sass2mlir.inputs import add_input, skip_unsupported
from treadle.cli.sass2mlir.outputs import (
    Folder,
    binary_output,
    warn_of,
)
from treadle.cli.tool import write_output
from treadle.sass.containers import Selection, open_code
from treadle.sass.passes import Config, Outcome, apply_to_file, load_config
from treadle.sass.patch import Refused
from treadle.support.errors import Error
from treadle.support.files import write_atomically
from treadle.support.wording import counted


def add_pass_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--passes", metavar="DIR", help="plugins: each .py and .so file is a pass")
    parser.add_argument("--config", metavar="TOML", help="default: every pass, in report mode")
    parser.add_argument("--report-only", action="store_true", help="apply no pass")


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser, "the patched file; default: stdout if a pass applies, else none")
    add_pass_flags(parser)
    parser.add_argument("--keep-mlir", metavar="DIR", help="write the modules, before and after")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.input, args.config or ""], [args.output])
    config = load_config(args.config, args.passes, args.report_only)
    output = binary_output(args.output, args.input) if args.output or config.applies else None
    selection = open_code(args.input).select(args.arch, args.fn)
    skip_unsupported(selection)
    _narrow(selection, config)
    with Progress(0) as progress:
        reporter = _Reporter(args, selection, progress, is_piped=output == "-")
        try:
            keeps_text = bool(args.keep_mlir)
            applied = apply_to_file(selection, config, keeps_text, progress, reporter.show)
        except Refused as error:
            advice = "nothing was written; `sass2mlir intercept --apply` patches at load instead"
            raise Error(f"{error}\nnote: {advice}") from None
    if output:
        write_output(output, applied.data)
    for warning in _warnings(config, applied.outcomes):
        print(f"warning: {warning}", file=sys.stderr)
    warn_of(applied.rivals)
    if not args.quiet:
        print(f"apply: {_summary(applied.outcomes)}", file=sys.stderr)
    return int(any(outcome.is_fault for outcome in applied.outcomes))


def _narrow(selection: Selection, config: Config) -> None:
    """Spares the unpacking of cubins that no pass is meant for."""
    wanted = [m for m in selection.modules if any(s.wants_chip(m.chip) for s in config.steps)]
    selection.modules = wanted or selection.modules


class _Reporter:
    def __init__(
        self, args: argparse.Namespace, selection: Selection, progress: Progress, is_piped: bool
    ) -> None:
        self.is_quiet, self.progress = args.quiet, progress
        self.stream = sys.stderr if is_piped else sys.stdout
        chips = {module.chip for module in selection.modules}
        self.folder = Folder(args.keep_mlir, chips) if args.keep_mlir else None

    def show(self, outcome: Outcome) -> None:
        with self.progress.aside():
            for line in () if self.is_quiet else outcome.lines():
                print(line, file=self.stream)
        for complaint in outcome.complaints():
            self.progress.note(f"{'error' if outcome.is_fault else 'warning'}: {complaint}")
        if self.folder:
            stem = self.folder.stem(outcome.name, outcome.chip)
            while outcome.modules:
                stage, text = outcome.modules.popitem()
                write_atomically(f"{stem}.{stage}.mlir", text.encode())


def _warnings(config: Config, outcomes: Sequence[Outcome]) -> Iterable[str]:
    changed = [finding for each in outcomes if each.is_changed for finding in each.findings]
    applied = (finding for finding in changed if finding.applies and finding.sites)
    yield from dict.fromkeys(f"{each.name} {each.caveat}" for each in applied if each.caveat)
    for step in config.steps:
        if not any(step.wants(outcome.name, outcome.chip) for outcome in outcomes):
            globs = f"sm = {list(step.chips)} and fn = {list(step.kernels)}"
            yield f"{step.work.name} ran on no kernel, since none matches {globs}"


def _summary(outcomes: Sequence[Outcome]) -> str:
    changed = sum(outcome.is_changed for outcome in outcomes)
    failed = sum(bool(outcome.problem) for outcome in outcomes)
    left = f", {failed} left for the reasons above" * bool(failed)
    return f"{counted(len(outcomes), 'kernel')}, {changed} changed{left}"
