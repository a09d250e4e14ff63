from pathlib import Path

import numpy as np
import pytest
from commands import SCALE, run

import treadle
from treadle.loom.bytecode.container import section
from treadle.loom.text import parse_text


def function(name, body="scalar.addi %x, %x : i32", head="func.def public"):
    end = head.partition(".")[0]
    return f"{head} @{name}(%x: i32) -> (i32) {{\n  %y = {body}\n  {end}.return %y : i32\n}}\n"


def call(name):
    return f"func.call @{name}(%x) : (i32) -> (i32)"


def declare(name, head="func.decl"):
    return f"{head} @{name}(%x: i32) -> (i32)\n"


def provider(name, body, more=""):
    return declare("step", "template.decl") + function(name, body, f"template.def<@step>{more}")


SQUARE = "scalar.muli %x, %x : i32"
KERNEL, _, CASES = SCALE.partition("check.case")
KERNEL_DECL = "kernel.decl @scale(%n: index) launch(%n: index, %shift: f32, %data: buffer)\n"
GET = "config.get @size : i32"
FILES = {
    # main(x) is (2x)², and each file has a helper of its own.
    "main": declare("middle") + function("helper", head="func.def")
    + "func.def public @main(%x: i32) -> (i32) {\n  %a = " + call("helper")
    + "\n  %b = func.call @middle(%a) : (i32) -> (i32)\n  func.return %b : i32\n}\n",
    "lib/middle": "// Licence.\n\n" + declare("leaf") + function("middle", call("leaf")) + function("spare"),
    "lib/deep/leaf": function("helper", SQUARE, "func.def") + function("leaf", call("helper")),
    "apply": declare("step", "template.decl") + function("main", "template.apply<@step>(%x) : (i32) -> (i32)"),
    "low": provider("impl", "scalar.addi %x, %x : i32"),
    "high": provider("impl", SQUARE, " priority(2)"),
    "sized": "config.decl @size : %v: i32 where [range(%v, 1, 64)]\n" + function("main", GET),
    "eight": "config.def @size = 8 : i32\n",
    "huge": "config.def @size = 99 : i32\n",
    "kernel": KERNEL,
    "cases": KERNEL_DECL + "check.case" + CASES,
}  # fmt: skip


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lib/deep").mkdir(parents=True)
    write(**FILES)


def write(**texts):
    for name, text in texts.items():
        Path(f"{name}.loom").write_text(text)


def link(words):
    outcome = run(f"loom-link {words}")
    assert (outcome.status, outcome.err) == (0, "")
    return outcome.out


def symbols(words):
    return {name: op.get("visibility") for name, op in parse_text(link(words)).symbols().items()}


def failure(words, status=1):
    outcome = run(f"loom-link {words}")
    assert (outcome.status, outcome.out) == (status, "")
    return outcome.err


def main_of(path, *libraries, **config):
    return treadle.load(path, "reference", config, libraries)["main"](3)


def test_a_link_keeps_what_roots_reach_and_renames_private_names():
    kept = symbols("main.loom --library=lib")
    assert kept == {
        "helper": None,
        "main": "public",
        "middle": None,
        "helper_1": None,
        "leaf": None,
    }
    link("main.loom --library=lib --root=@main -o out.loombc")
    assert main_of("out.loombc") == main_of("main.loom", "lib") == 36
    assert "// Licence.\nfunc.def @middle" in run("loom-format out.loombc").out


def test_roots():
    assert symbols("main.loom --library=lib --root=helper") == {"helper": None}
    assert symbols("main.loom --library=lib --root=spare") == {"spare": "public"}
    assert "main" in symbols("main.loom --library=lib --root=spare --include-input-exports")
    assert symbols("main.loom --library=lib --root-library=lib/middle.loom")["middle"] == "public"
    write(kept=function("a") + function("b", head="func.def retain") + function("c"))
    assert list(symbols("kept.loom --root=a")) == ["a", "b"]
    write(shown=declare("leaf", "func.decl public"))
    assert symbols("shown.loom --library=lib")["leaf"] == "public"
    assert "did you mean '@main'" in failure("main.loom --root=mian")
    assert "takes no roots" in failure("main.loom --mode=merge --root=main", 2)


def test_a_merge_keeps_its_inputs_and_no_library():
    assert list(symbols("main.loom lib/middle.loom")) == [
        "helper",
        "main",
        "leaf",
        "middle",
        "spare",
    ]
    assert list(symbols("main.loom --library=lib --mode=merge")) == ["middle", "helper", "main"]
    assert link("kernel.loom ./kernel.loom") == run("loom-format kernel.loom").out


def test_a_link_may_be_finished_later():
    link("main.loom --library=lib/middle.loom --allow-unresolved -o part.loombc")
    assert main_of("part.loombc", "lib") == 36
    write(later=FILES["huge"] + function("middle", GET))
    link("main.loom eight.loom --root=main --allow-unresolved -o part.loombc")
    assert main_of("part.loombc", "later.loom") == 8


def test_a_missing_symbol_names_its_user_even_from_bytecode():
    link("lib/middle.loom -o middle.loombc")
    Path("lib/middle.loom").unlink()
    write(shy=function("leaf", head="func.def"))
    error = failure("main.loom --library=middle.loombc --library=shy.loom")
    assert error.startswith("lib/middle.loom:5:3: error: @middle uses @leaf, which no input")
    assert "func.call @leaf(%x)" in error
    assert "shy.loom:1:10: note: @leaf in shy.loom is not public" in error


@pytest.mark.parametrize(
    ("other", "words", "message"),
    [
        (function("main"), "main.loom other.loom", "@main is defined in both main.loom and other.loom"),
        (function("middle"), "main.loom --library=lib --library=other.loom", "exported by other.loom and lib/middle.loom"),
        (function("middle").replace("i32", "i64"), "main.loom other.loom", "is (i32) -> (i32) in main.loom, but (i64) -> (i64)"),
        (declare("middle").replace("(i32)", "(f32)"), "main.loom other.loom", "(i32) -> (f32) in other.loom"),
        (declare("leaf", "func.decl pure"), "other.loom lib/deep/leaf.loom", "pure in other.loom, but not pure"),
        (KERNEL.replace("@scale", "@middle"), "main.loom --library=other.loom", "a func.decl in main.loom, but a kernel.def"),
        (KERNEL_DECL.replace("(%n: index) ", "() "), "other.loom kernel.loom", "is () launch(index, f32, buffer) in other.loom"),
        (FILES["low"].replace("i32", "i8"), "apply.loom --library=other.loom", "(i8) -> (i8) in other.loom"),
        ("config.def @size = 8 : index", "sized.loom --library=other.loom", "i32 in sized.loom, but index"),
        (FILES["huge"], "sized.loom --library=other.loom", "is 99, but must satisfy range"),
        (FILES["huge"], "sized.loom --library=other.loom --library=eight.loom", "@size is ambiguous"),
    ],
)  # fmt: skip
def test_a_clash_shows_both_sides(other, words, message):
    write(other=other)
    error = failure(words)
    assert message in error
    places = {line.partition(":")[0] for line in error.splitlines() if ".loom:" in line}
    assert "other.loom" in places
    assert len(places) >= 2


def test_dimensions_in_signatures_match_by_position():
    text = "func.decl @f(%{}: index, %{}: index, %v: view<[%n]xf32>)"
    write(a=text.format("n", "m"), b=text.replace("%n", "%k").format("k", "n"), c=text.format("m", "n"))  # fmt: skip
    assert list(symbols("a.loom b.loom")) == ["f"]
    assert "LINK/004" in failure("a.loom c.loom")


def test_an_input_wins_over_a_library_and_an_import_is_never_linked():
    write(mine=function("middle", head="func.def"))
    link("main.loom mine.loom --library=lib -o out.loom")
    assert main_of("out.loom") == 12
    write(foreign=FILES["main"].replace("func.decl", 'func.decl import("host")'))
    assert 'func.decl import("host") @middle' in link("foreign.loom --library=lib")


def test_providers_come_from_every_library_in_any_order():
    assert main_of("apply.loom", "low.loom") == 6
    assert main_of("apply.loom", "low.loom", "high.loom") == 9
    assert main_of("apply.loom", "high.loom", "low.loom") == 9
    link("apply.loom --library=low.loom -o part.loom")
    assert main_of("part.loom", "low.loom") == 6


def test_providers_that_only_look_alike_tie():
    for name, body in (("a", SQUARE), ("b", "scalar.addi %x, %x : i32")):
        write(**{name: provider("impl", call("own")) + function("own", body, "func.def")})
    with pytest.raises(treadle.Error, match=r"(?s)2 providers tie.*a\.loom.*b\.loom"):
        main_of("apply.loom", "a.loom", "b.loom")


def test_config():
    assert main_of("sized.loom", "eight.loom") == 8
    assert main_of("sized.loom", "eight.loom", "huge.loom", size=5) == 5
    link("sized.loom --library=huge.loom --config=size=7 -o out.loombc")
    assert main_of("out.loombc") == 7
    with pytest.raises(treadle.Error, match="must satisfy range"):
        main_of("out.loombc", size=65)
    assert "must satisfy range" in failure("sized.loom --config=size=0")
    assert "@main uses config @size" in failure("sized.loom --mode=link --require-resolved-config")
    write(even="config.decl @size : %w: i32 where [mul(%w, 2)]")
    assert "[range(%v, 1, 64), mul(%v, 2)]" in link("sized.loom even.loom")
    assert run("loom-link sized.loom eight.loom --print-config-schema").json == {
        "config": [
            {"symbol": "size", "type": "i32", "value": "8", "where": ["range(%value, 1, 64)"]}
        ]
    }


def test_each_kernel_keeps_its_own_target():
    def targeted(name, size):
        head = f"amdgpu.target<gfx11-generic> @chip {{subgroup_size = {size}}}\n"
        return head + KERNEL.replace('export("scale_f32") @scale', f"target(@chip) @{name}")

    write(a=targeted("a", 32), b=targeted("b", 64), c=targeted("c", 32))
    kept = parse_text(link("a.loom c.loom --root-library=b.loom")).symbols()
    assert [kept[kept[name]["target"]]["subgroup_size"] for name in "abc"] == [32, 64, 32]
    assert len(kept) == 5
    kept = parse_text(link("a.loom kernel.loom --target=amdgpu:gfx1201")).symbols()
    assert [kept[kept[name]["target"]]["kind"] for name in ("a", "scale")] == ["gfx11-generic", "gfx1201"]  # fmt: skip
    assert "unknown target" in failure("a.loom --target=amdgpu:gfx7")


@pytest.mark.parametrize("mode", ["merge", "link"])
def test_a_stripped_file_holds_no_trace_of_its_checks(mode):
    case = "// Secret.\ncheck.case public @secret {\n  %x = check.literal value(1) : i32\n  %y = "
    case += call("secret_oracle") + "\n  check.return\n}\n"
    write(all=function("secret_oracle", head="func.def") + case + SCALE)
    assert "secret_oracle" in symbols(f"all.loom --mode={mode}")
    link(f"all.loom --mode={mode} --strip-check -o out.loombc")
    stored = b"".join(section(Path("out.loombc").read_bytes(), "", at) for at in (0, 1)).lower()
    assert (b"secret" in stored, b"check" in stored, b"scale_f32" in stored) == (False, False, True)


def test_reports():
    plan = run("loom-link main.loom --library=lib --print-plan").json["plan"]
    assert [(row["symbol"], row["reason"]) for row in plan][::2] == [
        ("main", "root"), ("middle", "func.call in @main"), ("helper_1", "func.call in @leaf"),
    ]  # fmt: skip
    listed = run("treadle link main.loom --library=lib --list-symbols").out.splitlines()
    assert listed[-1].split() == ["@leaf", "func.def", "public", "library", "lib/deep/leaf.loom"]


def test_a_folder_may_hold_the_input_the_output_and_what_is_not_needed():
    write(broken="func.def @unrelated(")
    link("lib/middle.loom -o lib/middle.loombc")
    for _ in range(2):
        link("main.loom --library=. --library=lib -o out.loombc")
    assert main_of("out.loombc") == 36
    assert "broken.loom:1:" in failure("main.loom --library=lib --library=broken.loom")
    assert "is an input" in failure("main.loom --library=low.loom -o low.loom", 2)


def test_the_other_tools_take_libraries():
    write(kernel=SCALE.replace("@tails", "@theirs"))
    report = run("iree-test-loom cases.loom --library=kernel.loom --device=reference --sample=1")
    assert [(s["case"], s["passed"]) for s in report.json["samples"]] == [("tails", True)]
    assert run("treadle bench cases.loom --library=. --dry-run").status == 0
    assert "@scale(" in run("treadle compile cases.loom --library=. --stage=loom").out
    assert "@scale(" in run("treadle compile main.loom --library=. --root=scale --stage=loom").out
    write(kernel=KERNEL.replace("addf %doubled", "subf %doubled"))
    report = run("iree-test-loom cases.loom --library=kernel.loom --device=reference --sample=1")
    assert "--library=kernel.loom" in report.json["samples"][0]["repeat_command"]


def test_a_case_is_named_as_the_user_of_a_missing_kernel():
    outcome = run("treadle test cases.loom --library=lib --device=reference")
    assert outcome.status == 1
    assert "@tails uses @scale, which is declared but not defined" in outcome.out


def test_load_gives_the_files_own_names():
    assert list(treadle.load("main.loom", libraries=Path("lib"))) == ["helper", "main", "middle"]
    data = np.ones(3, np.float32)
    treadle.load("cases.loom", libraries=["kernel.loom"])["scale_f32"][3](3, 0.5, data)
    assert data.tolist() == [2.5] * 3
    with pytest.raises(treadle.Error, match="libraries must be paths"):
        treadle.load("main.loom", libraries=[3])
