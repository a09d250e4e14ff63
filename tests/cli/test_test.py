import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import SCALE, run, spawn

WRONG = SCALE.replace("offset(0.5) step(2.0)", "offset(0.5) step(2.0) period(64)")
devices = pytest.mark.parametrize("device", ["cpu", "reference"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.loom").write_text(SCALE)
    Path("wrong one.loom").write_text(WRONG)


def test_the_quickstart_steps_work_as_programs():
    assert spawn("loom-format --check scale.loom").status == 0
    tested = spawn("iree-test-loom scale.loom --device=cpu")
    assert (tested.status, tested.err, tested.json["format"]) == (0, "", "loom.test.v0")
    assert [sample["passed"] for sample in tested.json["samples"]] == [True] * 6
    timed = spawn(
        "iree-benchmark-loom scale.loom --device=cpu --benchmark=@large "
        "--measure=dispatch_complete --batch-size=64 --output=times.json"
    )
    assert timed == (0, b"", "")
    assert '"state":"ok"' in Path("times.json").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  %c63 =", "    %c63 ="),
        ("%item, %item", "%item, %shifted"),
        ("%doubled, %shift :", "%doubled, %at :"),
        ("(%count, %shift, %data) : [index](index, f32,", "(%count, %data) : [index](index,"),
    ],
    ids=["layout", "ssa", "types", "launch"],
)
def test_the_format_check_rejects(old, new):
    Path("bad.loom").write_text(SCALE.replace(old, new))
    outcome = run("loom-format --check bad.loom")
    assert outcome.status == 1
    assert "bad.loom" in outcome.err


@devices
def test_one_sample_is_chosen_by_its_ordinal(device):
    outcome = run(f"iree-test-loom scale.loom --device={device} --case=@tails --sample=3")
    [sample] = outcome.json["samples"]
    assert (outcome.status, sample["sample_ordinal"], sample["parameters"]) == (0, 3, {"count": 65})
    assert sample["expectations"]["passed_count"] == 1


@devices
def test_a_wrong_expectation_is_reported_and_can_be_repeated(device):
    outcome = run(f"iree-test-loom 'wrong one.loom' --device={device} '--config=a.b=1 '")
    assert (outcome.status, outcome.json["failed_sample_count"]) == (1, 3)
    sample = outcome.json["samples"][3]
    [failure] = sample["expectations"]["failures"]
    assert failure["detail"] == "1 of 65 elements differ; [64]: found 128.5, wanted 0.5"
    assert (failure["kind"], failure["source_location"]["start_line"]) == ("equal", 29)
    assert {f"--device={device}", "--config=a.b=1 "} < set(shlex.split(sample["repeat_command"]))
    assert run(sample["repeat_command"]).json["samples"] == [sample]


def test_people_see_the_sample_the_elements_and_the_command():
    outcome = run("treadle test scale.loom 'wrong one.loom'")
    assert outcome.status == 1
    for text in (
        "ok    @tails: 6 samples",
        "@tails failed on sample 3 (count = 65)",
        "wrong one.loom:29:3: error: %data: 1 of 65 elements differ",
        "[64]: found 128.5, wanted 0.5",
        "repeat with: treadle test 'wrong one.loom' --device=cpu --case=@tails --sample=3",
        "9 samples passed, 3 failed",
    ):
        assert text in outcome.out


def test_json_has_a_line_for_each_file_with_cases():
    Path("plain.loom").write_text(SCALE.partition("check.case")[0])
    rows = run("treadle test scale.loom --json=true plain.loom 'wrong one.loom'").rows
    assert [(row["source"], row["failed_sample_count"]) for row in rows] == [
        ("scale.loom", 0),
        ("wrong one.loom", 3),
    ]


@devices
def test_a_kernel_fault_fails_its_sample_alone(device):
    source = SCALE.replace("[1, 63, 64, 65, 1000, 4096]", "[65, 64]")
    Path("short.loom").write_text(source.replace("tensor<[%count]xf32>", "tensor<64xf32>"))
    outcome = run(f"iree-test-loom short.loom --device={device}")
    first, second = outcome.json["samples"]
    assert (outcome.status, first["passed"], second["passed"]) == (1, False, True)
    assert first["issues"][0]["source_location"]["start_line"] == 15


@pytest.mark.parametrize(
    "tool", ["iree-test-loom", "iree-benchmark-loom", "treadle test", "treadle bench"]
)
@pytest.mark.parametrize("pin", ["count = 4097", "length = 64"])
def test_a_benchmark_that_selects_no_sample_is_rejected(tool, pin):
    Path("none.loom").write_text(SCALE.replace("count = 4096", pin))
    outcome = run(f"{tool} none.loom")
    assert outcome.status == 1
    assert "none.loom:33:1: error: benchmark @large selects no sample" in outcome.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--case=tials", "no check.case is named @tials; the nearest names are @tails"),
        ("--sample=6", "the samples of @tails are 0 to 5"),
        ("--device=abacus", "abacus"),
        ("--target=amdgpu:gfx1201", "--target=amdgpu:gfx1201 is not supported"),
        ("--sanitizer=asan", "--sanitizer=asan is not supported"),
        ("--pipeline=mine", "--pipeline=mine is not supported"),
        ("--library=more.loom", "more.loom: error: cannot read the file"),
        ("--config-file=absent.json", "absent.json"),
    ],
)
def test_a_wrong_request_gets_only_a_message(flags, message):
    outcome = run(f"iree-test-loom scale.loom {flags}")
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


def test_flags_that_ask_for_nothing_are_accepted():
    flags = "--sanitizer=none --pipeline=default --sample=-1 --max-samples-per-case=2"
    assert run(f"iree-test-loom scale.loom {flags}").json["sample_count"] == 2


@pytest.mark.parametrize(
    "command",
    [
        "treadle",
        "treadle tset",
        "treadle test scale.loom --dev=cpu",
        "treadle test scale.loom --json=maybe",
        "iree-test-loom scale.loom --sample=first",
        "iree-test-loom scale.loom scale.loom",
    ],
)
def test_bad_usage_is_status_2(command):
    outcome = run(command)
    assert (outcome.status, outcome.out) == (2, "")
    assert "usage:" in outcome.err


@pytest.mark.parametrize("command", ["format", "lint", "test", "bench", "compile"])
def test_each_command_has_help(command):
    assert run(f"treadle {command} --help").out.startswith(f"usage: treadle {command}")


def test_source_comes_from_stdin_and_its_faults_have_a_place():
    outcome = spawn("iree-test-loom", stdin=SCALE.replace("%item, %item", "%item, %other"))
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.startswith("<stdin>:16:")


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_named():
    def writing_to(stream):
        command = [sys.executable, "-m", "treadle", "test", "scale.loom", "--device=reference"]
        done = subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, text=True)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        assert writing_to(closed) == (141, "")
        assert writing_to(full) == (1, "error: cannot write the output: No space left on device\n")
