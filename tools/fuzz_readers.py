"""Mutation fuzzing of every reader, through the commands that users run.

    PYTHONPATH=tests python -m tools.fuzz_readers --seconds=600 [READER...]

A mutant must give a result or a `treadle.Error`. Any other exception is a fault, and so is a
mutant that takes more than the allowed time or memory. Mutant N of a reader is always the same
file, so `--first=N --count=1` repeats it.
"""

import argparse
import os
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from random import Random

import amd_bundles
import cubins
import lifted
import msgpack
from commands import run

from treadle.cli.tool import OUT_OF_MEMORY
from treadle.loom.bytecode.container import seal, section

ROOT = Path(__file__).parents[1]
MOST_SECONDS = 30  # Of processor time, for one command.
MOST_MEMORY = 3 << 30
EDGES = [0, 1, 2, 3, 255, 256, 65536, 10**7, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1]
ODD_WORDS = [*"\"'\\:[]{}()<>,=&*!%@^#-\0\n\f", "", "é", "²", "٣", "\u2028", "1e999", "9" * 5000]


class Hang(BaseException):
    pass


def mutated_text(data, chance):
    """Mostly swaps a word for another of its kind, so that many mutants get past the parser."""
    words, alike = _words(data)
    words = words.copy()
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        at, how = chance.randrange(len(words)), chance.random()
        if how < 0.45:
            at = chance.choice([n for n, word in enumerate(words) if word[-1:].isalnum()] or [at])
            words[at] = chance.choice(alike.get(_kind(words[at]), [""]))
        elif how < 0.65:
            at = chance.choice([n for n, word in enumerate(words) if _kind(word) == "0"] or [at])
            words[at] = chance.choice(["{}", "{}", "-{}", "{:#x}"]).format(chance.choice(EDGES))
        elif how < 0.75:
            words[at] = chance.choice(ODD_WORDS) + words[at] * chance.randrange(2)
        elif how < 0.82:
            words[at : at + chance.choice([1, 2, 9, 99999])] = [""]
        elif how < 0.85:
            words[at] += "".join(words[at : at + chance.randint(1, 3)]) * 2000
        else:
            words = _rearranged("".join(words).splitlines(keepends=True), chance) or [""]
    return "".join(words).encode()


@cache
def _words(data):
    words = re.findall(r"\s+|[%@^]?\w[\w.]*|.", data.decode())
    alike = defaultdict(list)
    for word in dict.fromkeys(words):
        alike[_kind(word)].append(word)
    return words, alike


def _kind(word):
    first = word[:1]
    return "0" if first.isdigit() else ("a", "." in word, "_" in word) if first.isalpha() else first


def _rearranged(items, chance):
    """With one item dropped, repeated or moved."""
    if items:
        at, how = chance.randrange(len(items)), chance.randrange(3)
        item = items.pop(at) if how else items[at]
        if how < 2:
            items.insert(chance.randint(0, len(items)), item)
    return items


def mutated_binary(data, chance):
    if chance.random() < 0.5:
        return cubins.mutated(data, chance)
    # Most bytes are padding, so aim at a word that holds something.
    size = chance.choice([1, 2, 4, 8])
    at = chance.choice([at for at in range(0, len(data), size) if any(data[at : at + size])])
    old = int.from_bytes(data[at : at + size], "little")
    near = [old + 1, old - 1, old + 16, old - 16, old ^ 1 << chance.randrange(8 * size)]
    new = chance.choice(chance.choice([near, EDGES])) % 256**size
    return data[:at] + new.to_bytes(size, "little") + data[at + size :]


def mutated_bytecode(data, chance):
    """Mostly with a right checksum, without which the contents would never be read."""
    if chance.random() < 0.05:
        return mutated_binary(data, chance)
    sections = [msgpack.unpackb(section(data, "", number)) for number in (0, 1)]
    places = list(_places(sections))
    for _ in range(chance.choice([1, 1, 2])):
        parent, key, old = chance.choice(places)
        if isinstance(old, list) and len(parent) > 1 and chance.random() < 0.5:
            new = _rearranged(old.copy(), chance)
        elif chance.random() < 0.7:
            new = chance.choice([other for _, _, other in places if type(other) is type(old)])
        else:
            new = chance.choice([*EDGES, -1, None, True, 0.5, "", "é\n", b"x", [], {}])
        parent[key] = msgpack.unpackb(msgpack.packb(new))
    return seal(*map(msgpack.packb, sections))


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key, node[key]
        if isinstance(node[key], list | dict):
            yield from _places(node[key])


def mutated_hsaco(data, chance):
    bundle, packed = amd_bundles.bundle, amd_bundles.compressed
    layers = [lambda inner: bundle(gfx1201=inner), packed, amd_bundles.library]
    return _mutated_layer(data, layers[: chance.choice([0, 0, 0, 1, 2, 3])], chance)


def mutated_fatbin(data, chance):
    packing = chance.choice([None, "lz4", "zstd"])
    layers = [
        lambda inner: cubins.fatbin([cubins.entry(inner, "sm_90", packing), cubins.ptx("sm_90")]),
        lambda inner: cubins.host([inner]),
        lambda inner: cubins.archive({"a.o": inner}),
    ]
    return _mutated_layer(data, layers[: chance.choice([1, 1, 2, 3])], chance)


def _mutated_layer(data, layers, chance):
    """Wraps the data in each layer, and damages it at one depth."""
    layers.insert(chance.randint(0, len(layers)), lambda inner: mutated_binary(inner, chance))
    for layer in layers:
        data = layer(data)
    return data


def loom_texts():
    paths = [*sorted(ROOT.glob("examples/*.loom")), ROOT / "tests/loom/bytecode/version1.loom"]
    return [path.read_bytes() for path in paths]


def assembly_texts():
    return [path.read_bytes() for path in sorted(ROOT.glob("examples/*.s"))]


def cubin_files():
    code = lifted.assembled(lifted.SCALE)
    rich = cubins.Function(
        code,
        exits=(0x100,),
        shared=2048,
        frame=16,
        subroutines={"square": 0x110},
        relocations=((0x50, 0x38, "table", 8),),
    )
    plain = cubins.Function(lifted.assembled("MOV R5, 0x1\nFMUL R4, R5, R5\nEXIT"), exits=(0x20,))
    return [cubins.cubin({"rich": rich, "plain": plain}, "sm_90", abi) for abi in (7, 8)]


def converted(seeds, suffix, command):
    """What a command makes of each of the seeds."""
    for seed in seeds():
        Path(f"seed{suffix}").write_bytes(seed)
        outcome = run(command)
        assert outcome.status == 0, outcome.err
        yield outcome.data


# The first command reads the mutant. If it accepts it, one of the others goes on from there.
LOOM = [
    "treadle format {}",
    "treadle lint {}",
    "treadle link {} --to=bc",
    "treadle bench {} --dry-run",
    "treadle compile {} --stage=loom",
    *["treadle compile {} --stage=wave"] * 2,
]
SASS = [
    "sass2mlir lower {} -o lowered",
    *(f"sass2mlir {name} {{}}" for name in ("cfg", "defuse", "liveness", "uniform", "apply")),
    "sass2mlir regalloc {} -o coloured",
]
NVIDIA = [
    "treadle inspect {}",
    "treadle disasm {}",
    "sass2mlir harvest {} -o harvest",
    "sass2mlir roundtrip {}",
    "sass2mlir apply {} -o patched",
    *SASS[1:],
]
AMD = ["treadle inspect {}", "treadle disasm {}", "treadle inspect {} --json"]

# For each suffix: its seeds, its mutation and its commands.
READERS = {
    "loom": (loom_texts, mutated_text, LOOM),
    "loombc": (
        lambda: converted(loom_texts, ".loom", "treadle format seed.loom --to=bc"),
        mutated_bytecode,
        LOOM,
    ),
    "s": (assembly_texts, mutated_text, ["treadle asm {} -o out.hsaco", *AMD]),
    "hsaco": (
        lambda: converted(assembly_texts, ".s", "treadle asm seed.s -o -"),
        mutated_hsaco,
        AMD,
    ),
    "cubin": (cubin_files, mutated_binary, NVIDIA),
    "fatbin": (cubin_files, mutated_fatbin, NVIDIA),
    "mlir": (
        lambda: converted(cubin_files, ".cubin", "sass2mlir lift seed.cubin -o -"),
        mutated_text,
        SASS,
    ),
}


def trial(reader, seeds, number):
    """`accepted`, `refused`, or `faults`, with a line about the fault."""
    _, mutate, (first, *others) = READERS[reader]
    chance, path = Random(f"{reader} {number}"), Path(f"mutant.{reader}")
    path.write_bytes(mutate(chance.choice(seeds), chance))
    try:
        if _timed(command := first.format(path)):
            return "refused"
        _timed(command := chance.choice(others).format(path))
    except (Exception, Hang) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = max(reversed(frames), key=lambda frame: "/treadle/" in frame.filename)
        place = f"{last.filename.rpartition('/treadle/')[2]}:{last.lineno}"
        print(f"{reader} {number}: {command}: {place}: {error!r:.150}", flush=True)
        return "faults"
    return "accepted"


def _timed(command):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        if OUT_OF_MEMORY in (outcome := run(command)).err:
            raise MemoryError
        return outcome.status
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _hang(*_):
    raise Hang


def fuzz(readers, numbers, seconds):
    """The readers take turns, so that each gets an equal share of the processor."""
    seeds = {reader: list(READERS[reader][0]()) for reader in readers}
    left = {reader: iter(numbers) for reader in readers}
    tallies, began = {reader: Counter() for reader in readers}, time.monotonic()
    while left and time.monotonic() - began < seconds:
        reader = min(left, key=lambda each: tallies[each]["seconds"])
        if (number := next(left[reader], None)) is None:
            del left[reader]
            continue
        before = time.process_time()
        tallies[reader][trial(reader, seeds[reader], number)] += 1
        tallies[reader]["seconds"] += time.process_time() - before
    for reader, tally in tallies.items():
        counts = ", ".join(f"{tally[each]} {each}" for each in ("accepted", "refused", "faults"))
        print(f"{reader}: {counts}, in {tally['seconds']:.0f} s of processor time")
    return any(tally["faults"] for tally in tallies.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("readers", nargs="*", help=f"of {', '.join(READERS)}; by default all")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="by the clock")
    parser.add_argument("--count", type=int, default=10**9, help="mutants for each reader")
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    parser.add_argument("--keep", metavar="FOLDER", help="work here, and leave the last mutants")
    args = parser.parse_args()
    os.environ |= {"TREADLE_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    signal.signal(signal.SIGPROF, _hang)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(args.keep or folder)
        numbers = range(args.first, args.first + args.count)
        return fuzz(args.readers or list(READERS), numbers, args.seconds)


if __name__ == "__main__":
    sys.exit(main())
