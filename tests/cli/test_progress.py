"""The progress bar, and what Ctrl-C leaves."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from commands import SCALE, run

from treadle.checks.runner import Runner

ENDLESS = """
kernel.def @spin() {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
} launch(%data: buffer) {
  %c0 = index.constant 0 : index
  %c1 = index.constant 1 : index
  %many = index.constant 1000000000000 : index
  %start = index.constant 0 : offset
  %item = buffer.view %data[%start] : buffer -> view<1xindex>
  scf.for %i = [%c0 to %many step %c1] {
    view.store %i, %item[0] : index, view<1xindex>
  }
  kernel.return
}
check.case @endless {
  %data = check.generate.fill value(0) : tensor<1xindex>
  kernel.launch @spin(%data) : (tensor<1xindex>)
  check.return
}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "scale.loom").write_text(SCALE + "check.benchmark<@tails> @every\n")
    return tmp_path / "scale.loom"


@pytest.fixture
def third_is_interrupted(monkeypatch):
    original = Runner.run

    def interrupted(self, case, ordinal):
        if ordinal == 2:
            raise KeyboardInterrupt
        return original(self, case, ordinal)

    monkeypatch.setattr(Runner, "run", interrupted)


def test_a_terminal_gets_a_bar_and_ctrl_c_the_report(path):
    path.write_text(SCALE + ENDLESS)
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("iree-test-loom"), path, "--device=reference"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=environment,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(60)),
    ) as process:
        os.close(theirs)
        shown = b""
        while b"@endless" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.stdout.read())
    with suppress(OSError), open(ours, "rb", 0) as terminal:
        while part := terminal.read(4096):
            shown += part
    assert (process.returncode, report["interrupted"], report["sample_count"]) == (130, True, 6)
    assert b"6/7" in shown
    assert shown.endswith(b"\x1b[2Kinterrupted after 6 of 7\r\n")


def test_no_bar_without_a_terminal(path, monkeypatch):
    monkeypatch.setattr("treadle.cli.progress.DELAY", 0)
    assert run(f"treadle test {path} --device=reference").err == ""


def test_people_see_what_finished(path, third_is_interrupted):
    outcome = run(f"treadle test {path} --device=reference")
    assert outcome.status == 130
    assert "2 samples passed, 4 not run" in outcome.out


def test_a_benchmark_report_keeps_what_finished(path, third_is_interrupted):
    output = path.with_name("times.json")
    outcome = run(f"iree-benchmark-loom {path} --device=reference --iterations=1 -o {output}")
    report = json.loads(output.read_text())
    assert (outcome.status, report["summary"]["interrupted"]) == (130, True)
    assert [each["state"] for each in report["work_items"]] == ["ok"] * 3 + ["planned"] * 3


@pytest.mark.parametrize("tool", ["iree-test-loom", "iree-benchmark-loom"])
def test_an_input_with_no_checks_fails_unless_that_is_allowed(path, tool):
    path.write_text(SCALE.partition("check.case")[0])
    assert run(f"{tool} {path}").status == 1
    assert run(f"{tool} {path} --allow-empty").status == 0
    assert run(f"{tool} {path} --allow-empty --case=tails").status == 1
