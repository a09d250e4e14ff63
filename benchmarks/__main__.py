"""Times the Python examples beside NumPy, PyTorch, torch.compile and JAX.

Each library runs in a process of its own, on the same cores and the same data, and its results are
checked against NumPy in f64. They take turns for several rounds, each starting when the threads of
the last have gone idle, and each keeps its best time. `medium` fits in cache and `large` does not,
except for the contractions, where they are only names of sizes. A `?` marks a time for which other
processes were busy in every turn. `--reuse` reads each peer's best time so far from
build/bench/peers-*.json; delete that file to forget them.

  python -m benchmarks --rounds 0             compile and check everything, timing nothing
  python -m benchmarks                        the whole table, results.json and results.svg
  python -m benchmarks softmax matmul,large   rows with `softmax`, or with `matmul` and `large`
  python -m benchmarks --who torch,jax        only these; the peers' times are kept for --reuse
  python -m benchmarks --reuse norm           time only Treadle, beside the peers' kept times
  python -m benchmarks --target cpu:x86-64-v3 Treadle and the peak on AVX2; the peers are not held
  python -m benchmarks --upstream             five rows beside intentdsl (`make bench-upstream`)
  python -m benchmarks --lock FILE            hold flock(FILE) while timing, but not while compiling
  python -m benchmarks.startup                first calls, and calls on tiny arrays
  python -m benchmarks.loom                   the Loom examples beside PoCL and C
"""

import argparse
import fcntl
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.peak import Peak
from benchmarks.problems import PROBLEMS, Problem
from benchmarks.processes import (
    MODULES,
    OURS,
    PEERS,
    UPSTREAM,
    UPSTREAM_PYTHON,
    Contestant,
    Failure,
)
from benchmarks.report import Row, Run, report
from treadle.codegen.target import host_target, target_named
from treadle.cpu.runtime.workers import thread_count
from treadle.support.errors import Error

BESIDE_UPSTREAM = ["softmax,medium", "rms_norm,512x2048", "swiglu,medium", "cumsum,medium"]
BESIDE_UPSTREAM += ["matmul,medium"]


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="WORDS", help="run the rows that match all of some WORD,WORD")
    add("--who", help=f"contestants, with commas, among {', '.join(MODULES)}")
    add("--reuse", action="store_true", help="take the peers' times from earlier runs")
    add("--upstream", action="store_true", help="compare with intentdsl")
    add("--target", default="cpu", help="Treadle's target")
    add("--lock", type=Path, metavar="FILE", help="a file to lock while timing")
    add("--out", type=Path, default=Path("build/bench"), help="a folder for the JSON and chart")
    add("--rounds", type=int, default=3, help="turns that each contestant gets")
    add("--seconds", type=float, default=0.06, help="the length of a turn")
    options = parser.parse_args()
    words = options.words or (BESIDE_UPSTREAM if options.upstream else [""])
    problems = [p for p in PROBLEMS.values() if any(matches(p.name, each) for each in words)]
    if not problems:
        parser.error(f"no row matches; they are {', '.join(PROBLEMS)}")
    who = [OURS, UPSTREAM] if options.upstream else [OURS, *PEERS]
    who = options.who.split(",") if options.who else who
    if unknown := [name for name in who if name not in MODULES]:
        parser.error(f"{unknown[0]!r} is not among {', '.join(MODULES)}")
    if UPSTREAM in who and not options.reuse and not UPSTREAM_PYTHON.exists():
        parser.error("intentdsl is missing; run `make bench-upstream`")
    try:
        target_named(options.target)
    except Error as error:
        parser.error(str(error))
    return _run(problems, who, options)


def matches(name: str, words: str) -> bool:
    """A word that is some example's whole name, such as `matmul`, means that example alone."""
    examples = {problem.example.name for problem in PROBLEMS.values()}
    return all(w == name.split()[0] if w in examples else w in name for w in words.split(","))


def _run(problems: list[Problem], who: list[str], options: argparse.Namespace) -> int:
    machine = {"cpu": host_target().cpu, "threads": thread_count()}
    store = options.out / "peers-{cpu}-{threads}.json".format(**machine)
    options.out.mkdir(parents=True, exist_ok=True)
    kept = json.loads(store.read_text()) if store.exists() else {}
    peak, rows, failed = Peak(target_named(options.target), thread_count()), [], False
    with ExitStack() as stack:
        timed = [OURS] if options.reuse else who
        field = [stack.enter_context(closing(Contestant(name, options.target))) for name in timed]
        for problem in problems:
            print(problem.name, file=sys.stderr)
            row = _measure(problem, field, peak, options)
            times, earlier = row.seconds, kept.setdefault(problem.name, {})
            failed |= len(times) < len(field)
            if options.reuse:
                times |= {name: time for name, time in earlier.items() if name in who}
            elif options.rounds > 0:
                for name in times.keys() - {OURS}:
                    earlier[name] = min(times[name], earlier.get(name, times[name]))
                store.write_text(json.dumps(kept, indent=2) + "\n")
            rows.append(row)
    if options.rounds > 0:
        peers = [name for name in who if name != OURS]
        run = Run(rows, peers, machine | {"target": options.target}, peak, options.reuse)
        report(run, options.out / ("upstream" if UPSTREAM in who else "results"))
    return int(failed)


def _measure(
    problem: Problem, field: list[Contestant], peak: Peak, options: argparse.Namespace
) -> Row:
    """The best time of each contestant that gives the right answer."""
    best: dict[str, float] = {}
    quiet: set[str] = set()

    @contextmanager
    def attempt(contestant: Contestant) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            best.pop(contestant.name, None)
            print(f"error: {contestant.name} on {problem.name}: {failure}", file=sys.stderr)

    for contestant in field:
        with attempt(contestant):
            contestant.prepare(problem)
            if contestant.name != UPSTREAM:
                contestant.check_first_call(problem)
            best[contestant.name] = float("inf")
    with ExitStack() as stack:
        if options.lock and options.rounds > 0:
            fcntl.flock(stack.enter_context(options.lock.open("a")), fcntl.LOCK_EX)
        for contestant in field:
            if contestant.name == UPSTREAM and UPSTREAM in best:  # Its first call is a timing too.
                with attempt(contestant):
                    contestant.check_first_call(problem)
        for _ in range(options.rounds):
            if problem.example.name == "matmul":
                peak.measure(options.seconds)
            for contestant in [each for each in field if each.name in best]:
                name = contestant.name
                if name in quiet and best[name] > max(options.seconds, 5 * min(best.values())):
                    continue  # Far behind, and a single call outlasts a turn.
                with attempt(contestant):
                    turn = contestant.time(options.seconds)
                    best[name] = min(best[name], turn.seconds)
                    if turn.quiet:
                        quiet.add(name)
    return Row(problem, best, sorted(best.keys() - quiet))


if __name__ == "__main__":
    sys.exit(main())
