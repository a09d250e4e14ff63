"""A file as people save it gives what a clean one does, and kernels' names stay text."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cubins
import lifted
import pytest
from commands import SCALE, run

from treadle.intent.interface import winners

EXAMPLES = Path(__file__).parents[1] / "examples"
ACCENTS = "déjà vu, 行列 \u2028\x85\f"
FOLDER = "mes données 行列"

KERNEL = f"""\
import treadle
import treadle.language as I

@treadle.kernel
def double(x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)]):
    # {ACCENTS}
    for i in I.parallel(I.domain(0, x.shape[0])):
        y[i] = x[i] + \\
            x[i]
"""
CONFIGURED = """\
config.decl @tile.rows : index

func.def public @rows() -> (index) {
  %rows = config.get @tile.rows : index
  func.return %rows : index
}
"""

# For each file: its text, and commands that read it.
INPUTS = {
    "k.loom": (
        f"// {ACCENTS}.\n{SCALE}",
        ["treadle format {}", "treadle lint {}", "treadle compile {} --stage=wave"],
    ),
    "k.py": (KERNEL, ["treadle compile {} --stage=program"]),
    "k.s": (f"; {ACCENTS}.\n{(EXAMPLES / 'axpy.s').read_text('utf-8')}", ["treadle asm {} -o -"]),
    "k.mlir": (f"// {ACCENTS}.\n{lifted.printed(lifted.SCALE)}", ["sass2mlir lower {} -o -"]),
    "config.json": (
        f'{{\n    // {ACCENTS}.\n    "tile": {{"rows": 48}}\n}}\n',
        ["treadle link configured.loom --config-file={}"],
    ),
    "passes.toml": (
        f'# {ACCENTS[:11]}\n[[pass]]\n    name = "fma-fuse"\n',
        ["sass2mlir apply clean.cubin --config {}"],
    ),
}
HABITS = {
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("\n    ", "\n\t").replace("\t    ", "\t\t"),
    "unended": lambda text: text.rstrip("\n"),
}


def all_habits(text):
    for habit in "tabs", "unended", "mark", "crlf":
        text = HABITS[habit](text)
    return text


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(FOLDER).mkdir()
    Path("configured.loom").write_text(CONFIGURED)
    Path("clean.cubin").write_bytes(cubins.cubin({"scale": lifted.assembled(lifted.SCALE)}))


def results(name, text, folder="."):
    (path := Path(folder, name)).write_bytes(text.encode())
    outcomes = [run(command.format(f"'{path}'")) for command in INPUTS[name][1]]
    assert not any(outcome.status for outcome in outcomes), outcomes
    return [outcome.data for outcome in outcomes]


@pytest.mark.parametrize("name", INPUTS)
def test_no_habit_changes_a_result(name):
    text = INPUTS[name][0]
    clean = results(name, text)
    for habit, saved in {**HABITS, "all": all_habits}.items():
        Path(FOLDER, habit).mkdir()
        assert results(name, saved(text), f"{FOLDER}/{habit}") == clean, habit


@pytest.mark.parametrize("habit", HABITS)
def test_no_habit_changes_tuning_results(habit):
    wanted = [winners.Winner("größe", {}, "znver5", {"N": 1024}, {"tile": 4})]
    winners.write(path := Path(FOLDER, "winners.json"), wanted)
    path.write_bytes(HABITS[habit](path.read_text().replace("\\u00f6", "ö")).encode())
    assert winners.read(path) == wanted


@pytest.mark.parametrize("habit", HABITS)
def test_format_finds_and_mends_each_habit(habit):
    (path := Path("k.loom")).write_bytes(HABITS[habit](SCALE).encode())
    assert run("treadle format --check k.loom").status == 1
    assert run("treadle format --in-place k.loom").status == 0
    assert path.read_bytes() == SCALE.encode()


def test_an_ascii_locale_changes_nothing():
    commands, wanted = [], []
    for name, (text, templates) in INPUTS.items():
        wanted += [data.hex() for data in results(name, text)]
        Path(FOLDER, name).write_bytes(all_habits(text).encode())
        commands += [template.format(f"'{FOLDER}/{name}'") for template in templates]
    Path(FOLDER, "named.loom").write_bytes(
        SCALE.replace('"count"', '"größe"').replace("{count = 4096}", "").encode()
    )
    Path(FOLDER, "named.s").write_bytes(f'.include "{FOLDER}/k.s"'.encode())
    script = """
import sys
from commands import run
from treadle.cli.main import main
folder, *commands = sys.argv[1:]
for command in commands:
    print(run(command).data.hex())
for words in ["test", "named.loom", "--sample=0"], ["link", "named.loom", "--list-symbols"], ["inspect", "named.s"]:
    assert main([words[0], f"{folder}/{words[1]}", *words[2:]]) == 0
"""
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    settings = os.environ | locale | {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-c", script, FOLDER, *commands]
    done = subprocess.run(command, env=settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.decode().split("\n")[: len(wanted)] == wanted


NAMES = ["../up", "/abs", 'a"b\\', "=1+1,<script>x</script>", "*/ line\nbreak", "größe", "x" * 300]


def files_written():
    given = ("configured.loom", "clean.cubin", "k.loom", "k.cubin", "k.mlir")
    return [path for path in Path().rglob("*") if path.is_file() and path.name not in given]


def test_names_of_nvidia_kernels_stay_text():
    code = lifted.assembled(lifted.SCALE)
    Path("k.cubin").write_bytes(cubins.cubin(dict.fromkeys(NAMES, code)))
    assert run("sass2mlir lift k.cubin -o k.mlir").status == 0
    for command in "harvest k.cubin", "lower k.mlir":
        assert run(f"sass2mlir {command} -o out/in").status == 0
    assert [path.parent for path in files_written()] == [Path("out/in")] * 2 * len(NAMES)
    graph = run("sass2mlir cfg k.cubin --dot -q").out
    titles = re.findall(r'^digraph "((?:[^"\\]|\\.)*)" \{$', graph, re.M)
    assert sorted(re.sub(r"\\(.)", r"\1", title) for title in titles) == sorted(NAMES)


@pytest.mark.parametrize("name", ["a\0b", "llvm.sin"])
def test_names_that_llvm_cannot_take_are_refused(name):
    Path("k.loom").write_text(SCALE.replace('"scale_f32"', json.dumps(name)))
    assert "k.loom:2:1: error: machine code cannot" in run("treadle compile k.loom").err


@pytest.mark.parametrize("name", NAMES)
def test_export_names_stay_text(name):
    Path("k.loom").write_bytes(SCALE.replace('"scale_f32"', json.dumps(name)).encode())
    assert run("treadle compile k.loom -o out.o --artifact-manifest=summary").status == 0
    assert f"{name}_run\0".encode() in Path("out.o").read_bytes()
    assert json.dumps(name) in Path("out.o.manifest.json").read_text()
    header = run("treadle compile k.loom --stage=header")
    assert f"{name}_run(" in header.out if name.isidentifier() else "C cannot name" in header.err
    assert run("treadle explain k.loom --target=cpu:aarch64 -o out.html").status == 0
    assert "<script>x" not in Path("out.html").read_text("utf-8")
    if refusal := run("treadle compile k.loom --target=amdgpu:gfx1201 -o out.hsaco").err:
        assert "is not one that a code object can hold" in refusal
        return
    assert json.dumps(name) in run("treadle inspect out.hsaco --json").out
    assert run("treadle disasm out.hsaco -o out.s").status == 0
    assert json.dumps(name) in run("treadle inspect out.s --json").out
    assert {path.name[:4] for path in files_written()} == {"out."}


@pytest.mark.parametrize("target", ["triton:gfx1201", "cutile:sm_100"])
def test_names_in_generated_source_hide_none_of_its_own(target):
    text = KERNEL.replace("double", "ct").replace("x[", "tl[").replace("(x:", "(tl:")
    text = text.replace("x.shape", "tl.shape").replace("y[", "größe[").replace(" y:", " größe:")
    Path('a"""\nb.py').write_bytes(text.encode())
    source = run(f'treadle compile \'a"""\nb.py\' --target={target} --stage=source -o -')
    assert source.status == 0, source.err
    nodes = list(ast.walk(ast.parse(source.out)))
    imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    assert imported & {"tl", "ct"} and not imported & bound
