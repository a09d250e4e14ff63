import html
import json
import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import SCALE, run
from witnesses import require

from treadle.checks.python.files import kernel_at
from treadle.explain import loom, python
from treadle.loom.text import parse_text

EXAMPLES = Path(__file__).parents[2] / "examples"
GATHER = """\
import treadle
import treadle.language as I


@treadle.kernel
def pick(table: I.In[I.f32, ("T",)], at: I.In[I.i32, ("N",)], out: I.Out[I.f32, ("N",)]):
    # <script>document.title = "taken"</script> & $name
    for i in I.parallel(I.domain(0, at.shape[0])):
        found = table[at[i]]
        out[i] = I.sqrt(found) + 1.0
"""


@pytest.fixture
def gather(tmp_path):
    (path := tmp_path / "é <b>.py").write_text(GATHER)
    return path


@pytest.fixture(autouse=True)
def unmeasured(monkeypatch):
    monkeypatch.setattr("treadle.explain.roofline.Spinner.rate", lambda _: 1e11)
    monkeypatch.setattr("treadle.explain.roofline._seconds", lambda _: 1e-3)


def line_of(span):
    return span and span.source.position(span.start)[0]


def became(stage, line):
    return "\n".join(each.text for each in stage.lines if line_of(each.span) == line)


def instructions(lines):
    return [line.split() for line in lines if re.match(r"\s+[a-z]", line)]


def test_a_line_is_followed_to_its_machine_code(gather):
    account = python.explain(kernel_at(str(gather)), "cpu:x86-64-v3", {}, {}, {}, run=False)
    for stage in account.stages:
        assert "sqrt" in became(stage, 10), stage.title
        assert "sqrt" not in became(stage, 9), stage.title


def test_notes_give_the_reason_for_a_check(gather):
    account = python.explain(kernel_at(str(gather)), "cpu", {}, {}, {}, run=False)
    notes = {(note.topic, *map(line_of, note.spans)): note.text for note in account.notes}
    assert "value from memory" in notes["checked", 9]
    assert any(topic == "fused" and "sqrt" in text for (topic, *_), text in notes.items())


@pytest.mark.parametrize("target", ["cpu", "amdgpu:gfx1201"])
def test_tracing_leaves_the_machine_code_as_it_is(tmp_path, target):
    (path := tmp_path / "scale.loom").write_text(SCALE)
    account = loom.explain(str(path), parse_text(SCALE), "scale", {}, target, run=False)
    plain = run(f"treadle compile {path} --target={target} --stage=asm").out
    shown = [line.text for line in account.stages[-1].lines]
    assert instructions(shown) == instructions(plain.splitlines())
    assert "store" in became(account.stages[-2], 18)
    assert ("Occupancy" in dict(account.resources)) == (target != "cpu")


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("target", "package", "root"),
    [
        ("triton:sm_90", "triton", "MUFU.RSQ"),
        ("triton:gfx1201", "triton", "v_sqrt_f32"),
        ("cutile:sm_90", "cuda.tile", "MUFU.RSQ"),
        pytest.param("mojo", "mojo", "addps", marks=pytest.mark.whole_library),
    ],
)
def test_a_line_is_followed_through_a_provider(gather, target, package, root):
    require(find_spec(package), package)
    account = python.explain(kernel_at(str(gather)), target, {}, {}, {}, run=False)
    *_, source, machine_code = account.stages
    assert "sqrt" in became(source, 10)
    assert root in became(machine_code, 10)
    assert root not in became(machine_code, 9)
    assert ("Occupancy" in dict(account.resources)) == (target != "mojo")


@pytest.mark.conformance
def test_a_loom_line_is_followed_to_sass():
    account = loom.explain("scale.loom", parse_text(SCALE), "scale", {}, "cuda:sm_90")
    assert "st.global" in became(account.stages[-2], 18)
    assert "STG" in became(account.stages[-1], 18)
    assert dict(account.resources)["Block"].startswith("64 threads")


def test_the_roofline_counts_what_ran():
    kernel, shape = kernel_at(f"{EXAMPLES}/products.py:matmul"), dict.fromkeys("MNK", "192")
    roofline = python.explain(kernel, "cpu", {}, shape, {}).roofline
    assert roofline.size == 3 * 4 * 192**2
    assert 2 * 192**3 <= roofline.operations < 2.5 * 192**3
    roofline = loom.explain("scale.loom", parse_text(SCALE), "scale", {}, "cpu").roofline
    assert (roofline.operations, roofline.size) == (2 * 4096, 4 * 4096)


def test_the_page_stands_alone_and_keeps_text_as_text(gather, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(f"treadle explain '{gather}'").out == "pick.html\n"
    page = Path("pick.html").read_text()
    assert html.escape(GATHER.splitlines()[6], quote=False) in page
    assert "<h2>é &lt;b&gt;.py</h2>" in page
    assert page.count("<script>") == 1
    assert not re.search(r"(src|href)=", page)


def test_mistakes_are_named(gather):
    outcome = run(f"treadle explain {EXAMPLES}/histogram.loom")
    assert outcome.status == 1
    assert "the file has histogram_u8, histogram_search" in outcome.err
    assert "unknown target" in run(f"treadle explain '{gather}' --target=cpu:z80").err
    assert run(f"treadle explain '{gather}:pick' -o '{gather}'").status == 2
    assert gather.read_text() == GATHER


CLICKS = """<script>
const lit = root => [...root.querySelectorAll(".lit")].map(row => row.textContent).join("\\n");
const open = () => document.querySelector(".stage:not([hidden])"), seen = {title: document.title};
document.querySelector('#source [data-at="0:10"]').click();
seen.machine = lit(open());
document.querySelector("nav button").click();
seen.kir = lit(open());
open().querySelector('[data-at="0:9"]').click();
seen.source = lit(document.querySelector("#source"));
seen.notes = lit(document.querySelector("#notes"));
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.conformance
def test_selecting_a_line_in_chromium(gather, tmp_path):
    require(browser := shutil.which("chromium"), "chromium")
    page = tmp_path / "page.html"
    page.write_text(run(f"treadle explain '{gather}' -o -").out + CLICKS)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path}/profile"] + ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)}", dom.decode())[1]) + "}")
    assert seen["title"] == "pick for cpu"
    assert "sqrt" in seen["machine"]
    assert "scalar.sqrtf" in seen["kir"]
    assert seen["source"].split() == ["9", "found", "=", "table[at[i]]"]
    assert "value from memory" in seen["notes"]
