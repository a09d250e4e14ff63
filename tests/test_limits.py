"""Input past the limits of docs/limits.md is refused by name, with little memory and time."""

import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cubins
import lifted
import pytest
from commands import SCALE

from treadle.loom.bytecode.container import MAGIC

DEEP = 100_000
CHILD = """
import json, resource, sys
from commands import run
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
print(json.dumps([(each.status, each.out + each.err) for each in map(run, sys.argv[1:])]))
"""


def sparse(size):
    return lambda path: (path.touch(), os.truncate(path, size))


def bytecode_bomb(path):
    packer, zeros = zlib.compressobj(1), bytes(1 << 20)
    first, next = (packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    body = first + next * 4000
    rest = struct.pack("<III", 1, 0, len(body)) + body
    path.write_bytes(MAGIC + struct.pack("<I", zlib.crc32(rest)) + rest)


def fatbin_of(size):
    entry = bytearray(cubins.entry(b"x", "sm_90", "zstd"))
    struct.pack_into("<Q", entry, 56, size)
    return cubins.fatbin([bytes(entry)])


def bundle_of(size):
    frame = struct.pack("<IBBQ", 0xFD2FB528, 0xC0, 0, size)  # A zstd header that agrees.
    return b"CCOB" + struct.pack("<HHQQ", 3, 1, 32 + len(frame), size) + bytes(8) + frame


def doubling_helpers(levels):
    helpers = [f"@treadle.fn\ndef f{n + 1}(x): return f{n}(f{n}(x))\n" for n in range(levels)]
    return f"""
import treadle
import treadle.language as I
@treadle.fn
def f0(x): return x
{"".join(helpers)}
@treadle.kernel
def k(y: I.InOut[I.f32, (1,)]):
    y[0] = f{levels}(y[0])
"""


CONFIG, PASSES = "treadle link k.loom --config-file={}", "sass2mlir apply k.mlir --config {}"
SWEEP = SCALE.replace("[1, 63,", "[1000000000000, 63,")

# For each file: its contents or what makes it, a command, and some of the message.
CASES = {
    "huge.loom": (sparse(1 << 30), "treadle format {}", "limit of 256 MiB"),
    "huge.s": (sparse(1 << 30), "treadle inspect {}", "limit of 256 MiB"),
    "huge.py": (sparse(1 << 30), "treadle test {}", "limit of 256 MiB"),
    "huge.json": (sparse(1 << 30), CONFIG, "limit of 256 MiB"),
    "huge.hsaco": (sparse(1 << 35), "treadle inspect {}", "limit of 16,384 MiB"),
    "huge.mlir": (sparse(1 << 35), "sass2mlir lower {}", "limit of 16,384 MiB"),
    "endless.loom": (lambda path: path.symlink_to("/dev/zero"), "treadle lint {}", "256 MiB"),
    "included.s": ('.incbin "huge.loom"', "treadle asm {}", "limit of 256 MiB"),
    "regions.loom": ("func.def @f(%c: i1) {\n" + "scf.if %c {" * DEEP, "treadle format {}", "64 levels"),
    "word.loom": ("x" * 10**6, "treadle format {}", "unknown op"),
    "deep.json": ('{"a":' * DEEP, CONFIG, "nesting too deep"),
    "comment.json": ("/* " * 10**6, CONFIG, "not JSON"),
    "string.json": ('"' + '\\"' * 10**6, CONFIG, "not JSON"),
    "deep.toml": ("a = " + "[" * DEEP, PASSES, "nesting too deep"),
    "number.toml": ("a = " + "9" * DEEP, PASSES, "a number is too long"),
    "deep.s": (".byte " + "(" * 30_000, "treadle asm {}", "limit of 100"),
    "itself.s": ('.include "itself.s"', "treadle asm {}", "limit of 100"),
    "repeats.s": (".rept 100000000000\n.endr", "treadle asm {}", "limit of 500,000 lines"),
    "fills.s": (".fill 100000000000, 4, 0", "treadle asm {}", "limit of 256 MiB"),
    "helpers.py": (doubling_helpers(30), "treadle compile {} --stage=kir", "limit of 20,000"),
    "bomb.loombc": (bytecode_bomb, "treadle format {}", "limit of 256 MiB"),
    "bomb.fatbin": (fatbin_of(1 << 40), "treadle inspect {}", "limit is 1 GiB"),
    "bomb.hsaco": (bundle_of(1 << 40), "treadle inspect {}", "limit is 4 GiB"),
    "allowed.hsaco": (bundle_of(1 << 31), "treadle inspect {}", "not enough memory"),
    "samples.loom": (SCALE, "treadle test {} --max-samples-per-case=1000001", "limit is 1,000,000"),
    "tensor.loom": (SWEEP, "treadle test {} --sample=0 --device=reference", "cannot allocate"),
}  # fmt: skip


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "k.loom").write_text(SCALE)
    (folder / "k.mlir").write_text(lifted.printed(lifted.SCALE))
    for name, (contents, _, _) in CASES.items():
        if callable(contents):
            contents(folder / name)
        else:
            (folder / name).write_bytes(contents.encode() if type(contents) is str else contents)
    commands = [command.format(name) for name, (_, command, _) in CASES.items()]
    settings = {"PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", CHILD, *commands],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    for path in folder.glob("huge.*"):
        path.unlink()
    assert done.returncode == 0, done.stderr
    return dict(zip(CASES, json.loads(done.stdout), strict=True))


def test_each_is_refused_in_a_short_message_that_names_the_cause(outcomes):
    for name, (status, said) in outcomes.items():
        assert status and CASES[name][2] in said and len(said) < 10_000, (name, said[:500])
