"""`sass2mlir regalloc` on modules, bare code and cubins."""

from pathlib import Path

import pytest
from commands import run
from cubins import Function, cubin

from treadle.sass.containers import Cubin
from treadle.sass.isa import instruction_set

ISA = instruction_set("sm_90")
TEXT = "MOV R{0}, 0x1\n[B------:R0:W-:Y:S15] STS [RZ], R{0}\nEXIT"
WASTEFUL, TIGHT = (ISA.assemble(TEXT.format(number)) for number in (40, 0))
SAVED = "regalloc(free): wide — 43 regs → 3 regs, contributor sets equivalent\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernels = {"wide": WASTEFUL, "other": WASTEFUL, "odd": b"\xff" * 16 + WASTEFUL}
    Path("a.cubin").write_bytes(cubin({k: Function(code, 43) for k, code in kernels.items()}))
    assert run("sass2mlir lift a.cubin -o a.mlir").status == 0


@pytest.mark.parametrize("source", ["a.mlir", "a.cubin"])
def test_the_two_lines(source):
    pinned = run(f"sass2mlir regalloc {source} --fn wide --pinned")
    assert pinned.out == "regalloc(pinned): wide — byte-identical allocation reproduced\n"
    assert run(f"sass2mlir regalloc {source} --fn wide --free")[:2] == (0, SAVED.encode())


def test_a_module_keeps_what_was_not_chosen():
    assert run("sass2mlir regalloc a.mlir --fn wide --free -o b.mlir").out == SAVED
    assert run("sass2mlir lower b.mlir -o out/").status == 0
    assert [Path(f"out/{name}.code").read_bytes() for name in ("wide", "other")] == [
        TIGHT,
        WASTEFUL,
    ]
    piped = run("sass2mlir regalloc a.mlir --fn wide --free -o -")
    assert (piped.out, piped.err) == (Path("b.mlir").read_text(), SAVED)


@pytest.mark.parametrize("output", ["a.mlir", "a.cubin"])
def test_pinned_writes_its_input(output):
    assert run(f"sass2mlir regalloc a.cubin --pinned -q -o pinned.{output}")[:2] == (0, b"")
    assert Path(f"pinned.{output}").read_bytes() == Path(output).read_bytes()


def test_a_kernel_that_fails_is_left_and_the_rest_are_patched():
    done = run("sass2mlir regalloc a.cubin --free -q -o b.cubin")
    assert done.status == 1 and done.out.startswith("regalloc(free): odd — left as it was: ")
    found = {k.name: (k.code, k.registers) for k in Cubin(Path("b.cubin").read_bytes()).kernels}
    assert found == {"wide": (TIGHT, 3), "other": (TIGHT, 3), "odd": (b"\xff" * 16 + WASTEFUL, 43)}


def test_bare_code_and_folders():
    Path("wide.code").write_bytes(WASTEFUL)
    assert run("sass2mlir regalloc wide.code --arch sm_90 --free -o new.code").out == SAVED
    assert Path("new.code").read_bytes() == TIGHT
    assert run("sass2mlir regalloc new.code --arch sm_90 --free").out.endswith("no value moved\n")
    assert run("sass2mlir regalloc a.cubin --free -o out/").status == 1
    assert sorted(path.stem for path in Path("out").iterdir()) == ["odd", "other", "wide"]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "one of the arguments --pinned --free is required"),
        ("--free -o a.mlir", "is an input"),
        ("--free -o b.code", "holds one function"),
        ("--free -o b.cubin", "needs a cubin as input"),
        ("--free --fn nothing", "no function matches"),
    ],
)
def test_refusals(flags, problem):
    done = run(f"sass2mlir regalloc a.mlir {flags}")
    assert done.status and problem in done.err
    assert sorted(path.name for path in Path().iterdir()) == ["a.cubin", "a.mlir"]
