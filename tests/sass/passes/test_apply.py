import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from commands import run
from cubins import entry, fatbin, ptx, sized
from sass_passes import config_text, cubin_of, documented_plugin, lines_of
from witnesses import require

from treadle.sass.containers import Cubin, open_code

TEXT = "FMUL R2, R3, R4; FADD R0, R2, R5; FFMA.FTZ R0, R0, R0, R0; IMAD R9, R9, 0x4, RZ; STS [R9], R0; EXIT"
DATA = cubin_of({"one": TEXT, "two": TEXT})
APPLY = "sass2mlir apply in.cubin --config c.toml -o out"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.cubin").write_bytes(DATA)
    Path("plugins").mkdir()


def apply(config, flags=""):
    Path("c.toml").write_text(config)
    return run(f"{APPLY} {flags}")


def output():
    return Path("out").read_bytes()


@pytest.mark.parametrize(("keys", "flags"), [({}, ""), ({"mode": "apply"}, "--report-only")])
def test_a_report_returns_the_input(keys, flags):
    done = apply(config_text("fma-fuse", **keys), flags)
    assert (done.status, output()) == (0, DATA)
    assert "fma-fuse: sm_90 one 0x0010: FMUL R2, R3, R4 and FADD R0, R2, R5 become FFMA" in done.out
    assert "1 site reported (changes rounding" in done.out


def test_without_a_config_every_pass_reports():
    done = run("sass2mlir apply in.cubin --fn two")
    assert "ffma-deftz: sm_90 two" in done.out and " one" not in done.out
    assert done.err == "apply: 1 kernel, 0 changed\n"


def test_only_the_named_kernel_changes():
    config = config_text("fma-fuse", "ffma-deftz", mode="apply", fn=["o*"], sm="SM90")
    done = apply("\ufeff" + config.replace("\n", "\r\n"), "-q --keep-mlir kept")
    assert (done.status, done.out) == (0, "")
    assert "fma-fuse changes rounding" in done.err and "ffma-deftz changes rounding" in done.err
    assert lines_of(output(), "one")[:2] == ["FFMA R0, R3, R4, R5", "FFMA R0, R0, R0, R0"]
    assert Cubin(output()).kernel("two").code == Cubin(DATA).kernel("two").code
    assert "FMUL" in Path("kept/one.lifted.mlir").read_text()
    lowered = run("sass2mlir lower kept/one.rewritten.mlir").data
    assert lowered and Cubin(output()).kernel("one").code.startswith(lowered)
    piped = run("sass2mlir apply in.cubin --config c.toml")
    assert piped.data == output() and "1 site rewritten" in piped.err


def test_a_fatbin_changes_for_the_named_chip():
    old = cubin_of({"one": TEXT}, "sm_80")
    Path("in.cubin").write_bytes(
        fatbin([entry(old, "sm_80"), entry(DATA, "sm_90", "zstd"), ptx("sm_80")])
    )
    assert apply(config_text("fma-fuse")).status == 0
    assert output() == Path("in.cubin").read_bytes()
    assert apply(config_text("fma-fuse", mode="apply", sm=["sm_90*"])).status == 0
    file = open_code("out")
    first, second = (file.cubin(module).data for module in file.modules)
    assert first == old and lines_of(second, "two")[0] == "FFMA R0, R3, R4, R5"


def test_a_pass_that_matches_nothing_is_named():
    done = apply(config_text("fma-fuse", mode="apply", fn=["three"]))
    assert "fma-fuse ran on no kernel" in done.err and output() == DATA


@pytest.mark.parametrize("target", ["in.cubin", "link", ".", "c.toml"])
def test_an_input_is_never_overwritten(target):
    Path("link").symlink_to("in.cubin")
    done = apply(config_text("fma-fuse", mode="apply"), f"-o {target}")
    assert done.status == 2 and "is an input" in done.err
    assert Path("in.cubin").read_bytes() == DATA


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_text("fma-fuze"), "unknown pass 'fma-fuze'; did you mean 'fma-fuse'?"),
        (config_text("fma-fuse", mod="apply"), "unknown key 'mod'; did you mean 'mode'?"),
        (config_text("fma-fuse", mode="aply"), "did you mean 'apply'?"),
        (config_text("fma-fuse", sm=[90]), "must be a list of one or more strings"),
        (config_text("fma-fuse", sm=["hopper"]), "not the name of an NVIDIA chip"),
        (config_text("spill-removal", mode="apply"), "spill-removal only reports sites"),
        ("[[passes]]\nname = 'dead-code'", "did you mean 'pass'?"),
        ("[pass]\nname = 'dead-code'", "start each with a line [[pass]]"),
        ("[[pass]]\nmode = 'apply'", "has no name"),
        ("[[pass]]\nname = dead-code", "line 2"),
    ],
)
def test_a_wrong_config(config, message):
    done = apply(config)
    assert done.status == 1 and done.err.startswith("c.toml: error: ") and message in done.err
    assert not Path("out").exists()


def test_an_unknown_word_leaves_its_kernel_alone():
    Path("in.cubin").write_bytes(cubin_of({"one": f".inst 0xfff; {TEXT}", "two": TEXT}))
    done = apply(config_text("fma-fuse", mode="apply"), "-q")
    assert done.status == 0 and "one is left as it was: fma-fuse: " in done.err
    assert "no known instruction" in done.err
    assert lines_of(output(), "two")[0] == "FFMA R0, R3, R4, R5"


def test_a_failed_report_holds_nothing_back():
    Path("plugins/bad.py").write_text("NAME = 'bad'\ndef run(f): f.blocks.clear(); 1 / 0")
    done = apply(config_text("bad") + config_text("fma-fuse", mode="apply"), "--passes plugins")
    assert done.status == 1 and "one has no report from bad: raised ZeroDivisionError" in done.err
    assert lines_of(output(), "one")[0] == "FFMA R0, R3, R4, R5"


def test_what_the_patcher_refuses_is_left_alone():
    data = cubin_of({"one": TEXT}, attributes=sized(0x70, 0))
    Path("in.cubin").write_bytes(data)
    done = apply(config_text("fma-fuse", mode="apply"))
    assert "1 site left" in done.out and "attribute 0x70" in done.err and output() == data


def test_the_documented_plugin():
    assert len(documented_plugin().splitlines()) <= 30
    Path("plugins/shift.py").write_text(documented_plugin())
    Path("plugins/_helper.py").write_text("raise SystemExit")
    assert apply(config_text("multiply-to-shift"), "--passes plugins").status == 0
    assert output() == DATA
    assert apply(config_text("multiply-to-shift", mode="apply"), "--passes plugins").status == 0
    assert "SHF.L.U32 R9, R9, 0x2, RZ" in lines_of(output(), "one")


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("del ops[0]; 1 / 0", 1, "raised ZeroDivisionError at plugins/bad.py:5"),
        ("raise SystemExit(3)", 1, "raised SystemExit"),
        ("ops.clear()", 1, "bad: "),
        ("ops[1].operands.pop()", 1, "bad: "),
        ("return [7]", 1, "which is no Site"),
        ("del ops[-3]", 0, "is gone, but was not declared removed"),
        (
            "ops[2].attrs['instruction'] = ops[2]['instruction']._replace(modifiers=())",
            0,
            "should be FFMA.FTZ",
        ),
    ],
)
def test_a_bad_plugin_loses_nothing(body, status, message):
    source = (
        f"NAME = 'bad'\ndef run(f):\n  ops = f.blocks[0].ops\n  if f.name == 'one':\n    {body}\n"
    )
    Path("plugins/bad.py").write_text(source)
    done = apply(
        config_text("fma-fuse", mode="apply", fn="two") + config_text("bad", mode="apply"),
        "--passes plugins",
    )
    assert done.status == status and "one is left as it was" in done.err and message in done.err
    assert Cubin(output()).kernel("one").code == Cubin(DATA).kernel("one").code
    assert lines_of(output(), "two")[0] == "FFMA R0, R3, R4, R5"


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("a.py", "def run(:", "cannot load it as a Python module: SyntaxError"),
        ("a.py", "NAME = 'a'", "a pass needs a string NAME and a function run"),
        ("a.py", "NAME = 'dead-code'; run = print", "a built-in pass has the name 'dead-code'"),
        ("a.so", "text", "cannot load it as a Python extension module"),
    ],
)
def test_a_plugin_that_does_not_load(name, source, message):
    Path("plugins", name).write_text(source)
    done = apply(config_text("fma-fuse"), "--passes plugins")
    assert done.status == 1 and f"plugins/{name}: error: {message}" in done.err


EXTENSION = """
#include <Python.h>
static PyObject *run(PyObject *self, PyObject *function) {
  PyObject *inner = PyImport_ImportModule("treadle.sass.passes.ffma_deftz");
  return inner ? PyObject_CallMethod(inner, "run", "O", function) : NULL;
}
static PyMethodDef methods[] = {{"run", run, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};
PyMODINIT_FUNC PyInit_native(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "NAME", "in-c");
  return module;
}
"""


@pytest.mark.conformance
@pytest.mark.parametrize("suffix", [".so", sysconfig.get_config_var("EXT_SUFFIX")])
def test_an_extension_module(suffix):
    include = sysconfig.get_path("include")
    require(shutil.which("cc") and Path(include, "Python.h").exists(), "cc and Python.h")
    command = ["cc", "-shared", "-fPIC", "-I", include, "-xc", "-", "-o", f"plugins/native{suffix}"]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    assert apply(config_text("in-c", mode="apply"), "--passes plugins").status == 0
    assert "FFMA R0, R0, R0, R0" in lines_of(output(), "one")
