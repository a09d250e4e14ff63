import pytest
from commands import SCALE, run


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.loom").write_text(SCALE)
    (tmp_path / "good.txt").write_text(SCALE)
    (tmp_path / "wordy.loom").write_text(SCALE.replace("%c1", "%one"))


def test_a_clean_file_is_silent():
    assert run("loom-lint good.loom") == (0, b"", "")


def test_findings_go_to_standard_error():
    status, out, err = run("loom-lint good.loom wordy.loom")
    assert (status, out) == (1, b"")
    assert err.startswith("wordy.loom:3:3: error: %one spells a number")
    assert err.endswith("[constant-name]\n")


@pytest.mark.parametrize("path", ["absent.loom", "good.txt"])
def test_bad_input_is_status_2_and_hides_no_finding(path):
    status, _, err = run(f"loom-lint {path} wordy.loom")
    assert status == 2
    assert f"{path}: error:" in err
    assert "[constant-name]" in err


def test_json():
    outcome = run("treadle lint --json wordy.loom")
    (finding,) = outcome.json["findings"]
    assert outcome.status == 1
    assert (finding["line"], finding["column"], finding["rule"]) == (3, 3, "constant-name")
