import subprocess
import sys

import pytest
from commands import SCALE, run, spawn

UNTIDY = SCALE.replace("  %c63 =", "      %c63   =")
WRONG = SCALE.replace("%doubled, %shift", "%doubled, %at")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("good", SCALE), ("untidy", UNTIDY), ("wrong", WRONG)):
        (tmp_path / f"{name}.loom").write_text(text)
    return tmp_path


def test_one_file_goes_to_standard_output_or_to_a_file(files):
    assert run("loom-format untidy.loom") == (0, SCALE.encode(), "")
    assert run("treadle format untidy.loom --output=new.loom --from=text --to=text").status == 0
    assert (files / "new.loom").read_text() == SCALE
    assert (files / "untidy.loom").read_text() == UNTIDY


def test_standard_input():
    assert spawn("loom-format", UNTIDY).out == SCALE
    assert spawn("loom-format --check -", SCALE).status == 0


def test_check_reports_every_failure_where_it_starts():
    assert run("loom-format --check good.loom").status == 0
    status, out, err = run("loom-format --check wrong.loom untidy.loom absent.loom good.loom")
    assert (status, out) == (1, b"")
    assert "wrong.loom:17:38: error: %at has type index" in err
    assert "untidy.loom:4:3: error: not in canonical form" in err
    assert "wanted the line '  %c63 = index.constant 63 : index'" in err
    assert "absent.loom: error: cannot read the file" in err
    assert err.endswith("loom-format: 4 files: 1 canonical, 2 invalid, 1 noncanonical\n")


@pytest.mark.parametrize(
    ("data", "wanted"),
    [
        (SCALE.replace("\n", "\r\n"), "LF line ends"),
        ("\ufeff" + SCALE, "no byte order mark"),
        (SCALE[:-1], "a newline at the end"),
        (SCALE + "\n", "the file to end here"),
    ],
    ids=["crlf", "bom", "unended", "overlong"],
)
def test_bytes_that_an_editor_hides_are_named_and_fixed(files, data, wanted):
    (files / "saved.loom").write_bytes(data.encode())
    assert run("loom-format saved.loom").out == SCALE
    checked = run("loom-format --check saved.loom")
    assert checked.status == 1
    assert wanted in checked.err
    assert run("loom-format --in-place saved.loom").status == 0
    assert (files / "saved.loom").read_bytes() == SCALE.encode()


def test_in_place_touches_only_valid_files_that_change(files):
    before = {name: (files / f"{name}.loom").stat().st_ino for name in ("good", "wrong")}
    assert run("loom-format --in-place wrong.loom untidy.loom good.loom").status == 1
    assert (files / "untidy.loom").read_text() == SCALE
    assert (files / "wrong.loom").read_text() == WRONG
    assert before == {name: (files / f"{name}.loom").stat().st_ino for name in before}


def test_a_wrong_file_leaves_the_output_alone(files):
    assert run("loom-format wrong.loom --output=good.loom").status == 1
    assert (files / "good.loom").read_text() == SCALE


def test_json():
    outcome = run("treadle format --check --json good.loom untidy.loom wrong.loom")
    good, untidy, wrong = outcome.json["files"]
    assert outcome.status == 1
    assert good == {"path": "good.loom", "state": "canonical"}
    assert (untidy["state"], untidy["error"]["line"]) == ("noncanonical", 4)
    assert (wrong["state"], wrong["error"]["code"]) == ("invalid", "TYPE/003")
    assert run("treadle format --json untidy.loom").json["files"][0]["text"] == SCALE


@pytest.mark.parametrize(
    "flags", ["--check --in-place", "--check --output=x", "--in-place -", "untidy.loom", "--json"]
)
def test_bad_usage(flags):
    assert run(f"loom-format good.loom {flags}").status == 2


def test_it_imports_nothing_heavy():
    script = "import sys, treadle.cli.format as f; f.main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "--check", "good.loom"]
    loaded = set(subprocess.run(command, capture_output=True, text=True).stdout.split())
    assert "treadle.loom.rules.kernel" in loaded
    assert not loaded & {"numpy", "llvmlite", "rich", "dataclasses", "treadle.loom.dialects.vector"}
