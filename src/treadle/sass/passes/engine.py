"""Runs the configured passes over kernels, and patches in what the check has accepted.

A pass is checked against the code that it was given. Reporting is the same work on a copy, so
a report names only what applying would do. If applying fails, the whole kernel stays as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from treadle.sass.check import Rejected, finish, snapshot
from treadle.sass.containers import CodeFile, Cubin, Kernel, Label, Module, Selection, map_kernels
from treadle.sass.containers.parallel import Counter
from treadle.sass.dialect import Function, settle
from treadle.sass.lifting import lift
from treadle.sass.lowering import Lowered
from treadle.sass.passes.config import Config, Step
from treadle.sass.passes.placing import rewrite_of, why_unplaceable
from treadle.sass.passes.plugins import LOCAL, Pass, fault_in
from treadle.sass.passes.sites import Site
from treadle.sass.patch import Refused, Rewrite, patch_cubin, replace_cubins
from treadle.support.elf import printable
from treadle.support.errors import Error, SourceError
from treadle.support.garbage import collector_paused
from treadle.support.wording import counted


class Finding(NamedTuple):
    """One pass's sites in one kernel, each with its offset in the input if it has one."""

    name: str
    applies: bool
    caveat: str
    sites: list[tuple[int | None, str]]


@dataclass
class Outcome:
    """What became of a kernel. `problem` says why it was left as it was, if something failed.

    `unreported` has the same for each pass in report mode, which holds nothing else back.
    `is_fault` says that a pass broke, where otherwise the check or the patcher declined.
    `modules` has the text of the "lifted" and the "rewritten" function, if that was asked for.
    """

    name: str
    chip: str
    findings: list[Finding] = field(default_factory=list)
    problem: str = ""
    unreported: list[str] = field(default_factory=list)
    is_fault: bool = False
    rewrite: Rewrite | None = None
    is_changed: bool = False
    modules: dict[str, str] = field(default_factory=dict)

    def lines(self) -> Iterator[str]:
        """Each site that was only reported, and a count for each pass that found any."""
        kernel = f"{self.chip} {printable(self.name)}"
        for name, applies, caveat, sites in (each for each in self.findings if each.sites):
            for at, text in () if applies else sites:
                yield f"{name}: {kernel}{'' if at is None else f' {at:#06x}'}: {text}"
            verb = ("rewritten" if self.is_changed else "left") if applies else "reported"
            note = f" ({caveat})" if caveat else ""
            yield f"{name}: {kernel}: {counted(len(sites), 'site')} {verb}{note}"

    def complaint(self) -> str:
        return f"{self.chip} {printable(self.name)} is left as it was: {self.problem}"

    def complaints(self) -> Iterator[str]:
        if self.problem:
            yield self.complaint()
        for reason in self.unreported:
            yield f"{self.chip} {printable(self.name)} has no report from {reason}"

    def leave(self, problem: str) -> None:
        self.problem, self.rewrite, self.is_changed = problem, None, False
        self.modules.pop("rewritten", None)


class Applied(NamedTuple):
    """`rivals` are untouched cubins that some GPU would load in place of a patched one."""

    data: bytes
    outcomes: list[Outcome]
    rivals: list[Module]


def apply_to_cubin(
    cubin: Cubin, config: Config, wanted: Callable[[str], object] = bool
) -> tuple[bytes, list[Outcome]]:
    """`wanted` narrows the configuration's choice of kernels, by name."""
    found = (rewrite_kernel(kernel, config) for kernel in cubin.kernels if wanted(kernel.name))
    outcomes = list(filter(None, found))
    return _patched(cubin, outcomes), outcomes


def apply_to_file(
    selection: Selection,
    config: Config,
    keeps_text: bool = False,
    progress: Counter | None = None,
    seen: Callable[[Outcome], None] = lambda outcome: None,
) -> Applied:
    results = map_kernels(lambda k: rewrite_kernel(k, config, keeps_text), selection, progress)
    return patch_file(selection.file, results, seen)


def patch_file(
    file: CodeFile,
    results: Iterable[tuple[Label, Outcome | None]],
    seen: Callable[[Outcome], None],
) -> Applied:
    """`results` are in the file's order. `seen` gets each as soon as its cubin is patched."""
    cubins, everything = {}, []
    for number, group in groupby(results, key=lambda result: result[0].module):
        outcomes = [outcome for _, outcome in group if outcome]
        if any(outcome.rewrite for outcome in outcomes):
            cubins[number] = _patched(file.cubin(file.modules[number]), outcomes)
        for outcome in outcomes:
            seen(outcome)
        everything += outcomes
    data, rivals = replace_cubins(file, cubins)
    return Applied(data, everything, rivals)


def rewrite_kernel(kernel: Kernel, config: Config, keeps_text: bool = False) -> Outcome | None:
    """None if no pass is meant for this kernel."""
    if not (steps := config.steps_for(kernel.name, kernel.chip)):
        return None
    with collector_paused():
        batches = _batches(steps)
        outcome = _attempt(kernel, batches, keeps_text)
        if outcome.problem and len(batches) < len(steps):
            # One at a time, they may yet pass, and otherwise the one at fault is known.
            outcome = _attempt(kernel, [[step] for step in steps], keeps_text)
    return outcome


def _batches(steps: list[Step]) -> list[list[Step]]:
    """Neighbours that can share one repair and one check, which take most of the time."""
    runs = groupby(steps, key=lambda step: step.applies and step.work.name in LOCAL)
    return [
        batch
        for can_share, run in runs
        for batch in ([list(run)] if can_share else [[step] for step in run])
    ]


def _attempt(kernel: Kernel, batches: list[list[Step]], keeps_text: bool) -> Outcome:
    outcome, lowered = Outcome(kernel.name, kernel.chip), None
    try:
        function = lift(kernel)
    except Error as error:
        outcome.leave(_reason(error))
        return outcome
    _keep(outcome, "lifted", function, keeps_text)
    for batch in batches:
        try:
            lowered = _take(batch, function, outcome) or lowered
        except (Exception, SystemExit) as error:
            work, _, _, applies = batch[0]
            outcome.is_fault |= not isinstance(error, Rejected if work.path else Error)
            is_ours = isinstance(error, Error)
            reason = _reason(error) if is_ours else f"raised {fault_in(work.path, error)}"
            if applies:
                outcome.leave(f"{work.name}: {reason}")
                return outcome
            outcome.unreported.append(f"{work.name}: {reason}")
    if lowered and (problem := why_unplaceable(kernel, lowered)):
        outcome.leave(problem)
    elif lowered:
        outcome.rewrite = rewrite_of(kernel, lowered)
        outcome.is_changed = outcome.rewrite[:2] != (kernel.code, kernel.registers or None)
        _keep(outcome, "rewritten", function, keeps_text)
    return outcome


def _take(batch: list[Step], function: Function, outcome: Outcome) -> Lowered | None:
    """The new code, if the steps apply and have changed any."""
    first, _, _, applies = batch[0]
    if first.reports_only and not first.path:
        outcome.findings.append(_finding(batch[0], _sites(first, function)))
        return None
    subject = function if applies else function.copy()
    original, found, is_edited = snapshot(subject), [], False
    original.require_known()
    for step in batch:
        found.append(sites := _sites(step.work, subject))
        if step.work.path:  # A plugin may edit without saying so, and need not settle.
            settle(subject)
        is_edited |= bool(sites or step.work.path)
    declared = [each for sites in found for site in sites for each in site.declared]
    lowered = finish(original, subject, declared, settled=True) if is_edited else None
    outcome.findings += map(_finding, batch, found)
    return lowered if applies else None


def _finding(step: Step, sites: list[Site]) -> Finding:
    places = [(site.op.get("at") if site.op else None, str(site.text)) for site in sites]
    return Finding(step.work.name, step.applies, step.work.caveat, places)


def _sites(work: Pass, function: Function) -> list[Site]:
    sites = list(work.run(function) or ())
    for site in sites:
        if not isinstance(site, Site):
            raise Error(f"it gave {site!r}, which is no Site")
    return sites


def _reason(error: BaseException) -> str:
    if isinstance(error, Rejected | Refused):
        return error.reason
    return error.message if isinstance(error, SourceError) else str(error).removeprefix("error: ")


def _keep(outcome: Outcome, stage: str, function: Function, keeps_text: bool) -> None:
    if keeps_text:
        from treadle.sass.text.printer import print_module

        outcome.modules[stage] = print_module([function], just_lifted=stage == "lifted")


def _patched(cubin: Cubin, outcomes: Iterable[Outcome]) -> bytes:
    """A kernel that the patcher refuses is left out, and the rest are tried again."""
    pending = {outcome.name: outcome for outcome in outcomes}
    while True:
        rewrites = {name: each.rewrite for name, each in pending.items() if each.rewrite}
        try:
            data = patch_cubin(cubin, rewrites)
        except Refused as refusal:
            name = refusal.args[1]
            for each in [name] if name in rewrites else rewrites:
                pending[each].leave(refusal.reason)
            continue
        for outcome in pending.values():
            outcome.rewrite = None
        return data
