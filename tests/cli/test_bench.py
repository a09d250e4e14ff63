import json
from pathlib import Path

import pytest
from commands import SCALE, run

from treadle.checks.runner import Runner

BENCH = "iree-benchmark-loom scale.loom --min-time-ms=0 --stable-p90-to-p50-ppm=0"
DISPATCH = f"{BENCH} --measure=dispatch_complete"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = "check.benchmark<@tails> @again {count = 4096}\n\ncheck.benchmark<@tails> @sweep\n"
    Path("scale.loom").write_text(f"{SCALE}\n{others}")


def test_dispatches_are_timed_per_operation():
    report = run(f"{DISPATCH} --benchmark=large --batch-size=64").json
    [item] = report["work_items"]
    measurement = item["measurement"]
    assert (item["state"], item["sample"]["parameters"]) == ("ok", {"count": 4096})
    assert (item["policy"]["batch_size"], item["correctness"]["sample_count"]) == (64, 1)
    assert measurement["measured_physical_dispatch_count"] == 640
    assert measurement["stop_reason"] == "minimum_reached"
    batch, operation = measurement["batch_timing_ns"], measurement["operation_timing_ns"]
    assert operation["p50"] == round(batch["p50"] / 64) > 0
    assert item["launches"][0]["workload"] == [{"type": "index", "value": 4096}]
    assert item["launches"][0]["launch_config"]["workgroup_count"] == {"x": 64, "y": 1, "z": 1}
    assert item["data_cache"]["binding_ring_bytes"] == 32 << 20
    assert report["device"]["driver"] == "cpu"


@pytest.mark.parametrize("copies", [1, 3])
def test_each_dispatch_takes_the_next_copy_of_fresh_inputs(copies, monkeypatch):
    seen = []
    build = Runner.entry

    def spying(self, *key):
        def entry(*arguments):
            seen.append(arguments[-1].view("f4")[0].item())
            build(self, *key)(*arguments)

        return entry

    monkeypatch.setattr(Runner, "entry", spying)
    flags = f"--iterations=2 --warmup-iterations=0 --batch-size=2 --input-ring-count={copies}"
    [item] = run(f"{DISPATCH} --benchmark=large {flags}").json["work_items"]
    assert seen == ([0, 0, 0.5, 1.5, 3.5] if copies == 1 else [0, 0, 0, 0, 0.5])
    assert item["data_cache"]["hot_reuse"] == (copies == 1)


def test_small_runs_carry_warnings():
    [item] = run(f"{DISPATCH} --benchmark=large").json["work_items"]
    warnings = item["measurement"]["timing_interpretation"]["warnings"]
    assert {"single_logical_operation_batch", "low_physical_dispatch_sample_count"} <= {*warnings}


def test_equal_work_is_measured_once_and_whole_by_default():
    report = run(f"{BENCH} --iterations=3").json
    assert [row["work_item_index"] for row in report["benchmarks"]] == [0, 0, 1, 2, 3, 4, 5, 0]
    assert [item["measurement"]["timing_ns"]["count"] for item in report["work_items"]] == [3] * 6
    assert report["summary"]["correctness"] == {"sample_count": 6, "failed_sample_count": 0}


def test_a_dry_run_needs_no_device():
    report = run(f"{BENCH} --dry-run --device=amdgpu --benchmark=sweep --sample=3").json
    [item] = report["work_items"]
    assert (item["state"], item["sample"]["parameters"]) == ("planned", {"count": 65})
    assert "device" not in report


def test_a_wrong_result_gets_no_time():
    Path("scale.loom").write_text(SCALE.replace("offset(0.5)", "offset(0.25)"))
    outcome = run(f"{DISPATCH} --output=report.json")
    report = json.loads(Path("report.json").read_text())
    [item] = report["work_items"]
    assert (outcome.status, item["state"], "measurement" in item) == (1, "failed", False)
    assert report["failed_samples"][0]["case_sample_index"] == 5
    assert "iree-test-loom scale.loom --device=cpu --case=@tails --sample=5" in outcome.err


def test_jsonl_has_a_row_for_each_event():
    rows = run(f"{DISPATCH} --benchmark=large --output-format=jsonl").rows
    kinds = ["run", "plan", "device", "compile", "sample", "benchmark", "summary"]
    assert [row["row"] for row in rows] == kinds
    assert len({row["run_id"] for row in rows}) == 1
    assert rows[5]["benchmark_result"]["state"] == "ok"


@pytest.mark.parametrize(("order", "turns"), [("ABABA", "ABABA"), ("round_robin", "ABAB")])
def test_a_comparison_takes_turns(order, turns):
    report = run(f"{DISPATCH} --compare=@large,@again --interleave={order}").json
    assert "".join(turn["schedule_token"] for turn in report["repetitions"]) == turns
    [comparison] = report["comparisons"]
    times = comparison["p50_ns"]
    assert comparison["speedup_p50"] == round(times["baseline"] / times["candidate"], 6)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--compare=large,sweep", 1, "@sweep selects 6"),
        ("--compare=large,sweep --sample=0", 1, "needs equal parameters"),
        ("--compare=large", 2, "two or more"),
        ("--benchmark=absent", 1, "no check.benchmark is named @absent"),
        ("--benchmark=large --sample=1", 1, "out of range"),
        ("--profile-final-batch", 1, "--profile-final-batch=true is not supported"),
        ("--output=./scale.loom", 2, "is an input"),
        ("--batch-size=0", 2, "wanted 1 or more"),
        ("--input-ring-count=999999999999", 1, "cannot allocate"),
    ],
)
def test_wrong_requests_are_named(flags, status, message):
    outcome = run(f"{DISPATCH} {flags}")
    assert outcome.status == status
    assert message in outcome.err


def test_a_bundle_keeps_the_run():
    flags = "--artifact-bundle-dir=kept --artifact-bundle-policy=debug --artifact-manifest=summary"
    assert run(f"{DISPATCH} --benchmark=large {flags}") == (0, b"", "")
    [item] = json.loads(Path("kept/results.json").read_text())["work_items"]
    assert Path(item["target_artifact_path"]).read_bytes().startswith(b"\x7fELF")
    manifest = json.loads(Path("kept/manifest.json").read_text())
    assert manifest["command_line"][:2] == ["iree-benchmark-loom", "scale.loom"]
    assert {"source", "results", "target_listing"} < {file["kind"] for file in manifest["files"]}


@pytest.mark.parametrize(
    ("flag", "data"), [("", "data rotated"), ("--input-ring-count=1", "data hot")]
)
def test_people_are_told_how_the_time_was_taken(flag, data):
    outcome = run(f"treadle bench scale.loom --benchmark=large --max-batches=10 {flag}")
    assert outcome.status == 0
    for text in ("@large (count = 4096): ", " per operation", "10 batches of ", data):
        assert text in outcome.out
