"""`sass2mlir regalloc`: a line for each function, and status 1 if any is left as it was."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import chain

from treadle.cli.options import protect_inputs
from treadle.cli.progress import Progress
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.cli.sass2mlir.outputs import (
    is_folder,
    output_folder,
    warn_of,
)
from treadle.cli.tool import UsageError
from treadle.sass.allocation import Account, reallocate
from treadle.sass.check import Rejected
from treadle.sass.containers import Kernel, Label, Selection, map_kernels
from treadle.sass.dialect import Function
from treadle.sass.lifting import lift
from treadle.sass.lowering import lower
from treadle.sass.text.printer import CLOSING, OPENING, print_function
from treadle.support.elf import printable
from treadle.support.wording import counted


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser, "a .mlir or .code file, a folder, or a patched copy of a cubin or library")
    modes = parser.add_mutually_exclusive_group(required=True)
    modes.add_argument("--pinned", action="store_true", help="reproduce the input's registers")
    modes.add_argument("--free", action="store_true", help="colour anew, repair and check")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.input], [args.output])
    with Progress(0) as progress:
        job = _Job(args, progress)
        output, selection = args.output, job.source.selection
        if not output:
            for _ in job.results(None):
                pass
        elif is_folder(output):
            job.write_folder()
        elif output.endswith(".code"):
            job.write_code()
        elif selection and output != "-" and not output.endswith(".mlir"):
            job.write_patched(selection)
        elif output.endswith((".cubin", ".fatbin", ".so")):
            raise UsageError(f"{output} needs a cubin as input: see remap --overlay, or give .mlir")
        else:
            progress.write(job.module(), output)
    return int(job.has_failed)


class _Job:
    def __init__(self, args: argparse.Namespace, progress: Progress) -> None:
        self.args = args
        self.progress = progress
        self.source = Input(args)
        self.has_failed = False

    def results(self, form: str | None) -> Iterator[tuple[Label, bytes]]:
        """Each function as "mlir" or as "code". One that fails is as it came."""

        def work(function: Function, code: bytes) -> tuple[Account | str, bytes]:
            subject = function.copy() if form else function
            outcome: Account | str
            try:
                outcome = reallocate(subject, self.args.pinned)[1]
            except Rejected as error:
                subject, outcome = function, error.reason
            if form == "mlir":
                return outcome, print_function(subject).encode()
            return outcome, lower(subject, settled=True).code if form else b""

        for label, (outcome, data) in self.source.map(work, self.progress):
            self._tell(label, outcome)
            yield label, data

    def module(self) -> Iterator[bytes]:
        """A module keeps the functions that were not chosen."""
        texts = (text for _, text in self.results("mlir"))
        chosen = set(self.source.functions)
        whole = (
            next(texts) if each in chosen else print_function(each).encode()
            for each in self.source.module
        )
        return chain([OPENING.encode()], whole, texts, [CLOSING.encode()])

    def write_folder(self) -> None:
        folder = output_folder(self.args, self.source.chips)
        for label, text in self.results("mlir"):
            path = f"{folder.stem(label.name, label.chip)}.mlir"
            protect_inputs([self.args.input], [path])
            self.progress.write([OPENING.encode(), text, CLOSING.encode()], path)

    def write_code(self) -> None:
        results = self.results("code")
        _, code = next(results)
        if next(results, None):
            raise UsageError("a .code file holds one function: pick one with --fn and --arch")
        self.progress.write([code], self.args.output)

    def write_patched(self, selection: Selection) -> None:
        from treadle.sass.passes.engine import Outcome, patch_file
        from treadle.sass.passes.placing import rewrite_of

        def work(kernel: Kernel) -> tuple[Outcome, Account | None]:
            outcome = Outcome(kernel.name, kernel.chip)
            try:
                lowered, account = reallocate(lift(kernel), self.args.pinned)
            except Rejected as error:
                outcome.leave(error.reason)
                return outcome, None
            outcome.rewrite = rewrite_of(kernel, lowered)
            return outcome, account

        def outcomes() -> Iterator[tuple[Label, Outcome]]:
            for label, (outcome, account) in map_kernels(work, selection, self.progress):
                accounts[id(outcome)] = label, account
                yield label, outcome

        def seen(outcome: Outcome) -> None:
            label, account = accounts.pop(id(outcome))
            self._tell(label, account if account and not outcome.problem else outcome.problem)

        accounts: dict[int, tuple[Label, Account | None]] = {}
        applied = patch_file(selection.file, outcomes(), seen)
        self.progress.write([applied.data], self.args.output)
        warn_of(applied.rivals)

    def _tell(self, label: Label, outcome: Account | str) -> None:
        """The lines go to stdout, unless the module does."""
        self.has_failed |= isinstance(outcome, str)
        if isinstance(outcome, str):
            text = f"left as it was: {outcome}"
        elif self.args.quiet:
            return
        else:
            text = "byte-identical allocation reproduced" if self.args.pinned else _gain(outcome)
        name = f"{label.chip} " * (len(self.source.chips) > 1) + printable(label.name)
        line = f"regalloc({'pinned' if self.args.pinned else 'free'}): {name} — {text}"
        if self.args.output == "-":
            self.progress.note(line)
        else:
            self.progress.write([f"{line}\n".encode()], None)


def _gain(account: Account) -> str:
    parts = [f"{account.before} regs → {account.after} regs, contributor sets equivalent"]
    parts += ["no value moved"] * (not account.allocation.moved)
    costs = (account.stalls, "stall cycle"), (account.waits, "wait")
    return "; ".join(parts + [f"{counted(count, noun)} added" for count, noun in costs if count])
