"""Running Treadle's commands, in this process or as their installed programs."""

import json
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

PROGRAMS = entry_points(group="console_scripts")

SCALE = """\
// Doubles a vector, and adds a shift to it.
kernel.def export("scale_f32") @scale(%count: index) {
  %c1 = index.constant 1 : index
  %c63 = index.constant 63 : index
  %c64 = index.constant 64 : index
  %padded = index.add %count, %c63 : index
  %groups = index.div %padded, %c64 : index
  kernel.launch.config workgroups(%groups, %c1, %c1) workgroup_size(%c64, %c1, %c1) : index
} launch(%count: index, %shift: f32, %data: buffer) {
  %at = kernel.workitem.dispatch.id<x> : index
  %inside = index.cmp ult, %at, %count : index
  %origin = index.constant 0 : offset
  %items = buffer.view %data[%origin] : buffer -> view<[%count]xf32>
  scf.if %inside {
    %item = view.load %items[%at] : view<[%count]xf32> -> f32
    %doubled = scalar.addf %item, %item : f32
    %shifted = scalar.addf %doubled, %shift : f32
    view.store %shifted, %items[%at] : f32, view<[%count]xf32>
  }
  kernel.return
}

check.case public @tails {
  %count = check.param.choice values([1, 63, 64, 65, 1000, 4096]) name("count") : index
  %shift = check.literal value(0.5) : f32
  %data = check.generate.iota offset(0.0) step(1.0) : tensor<[%count]xf32>
  %wanted = check.generate.iota offset(0.5) step(2.0) : tensor<[%count]xf32>
  kernel.launch @scale[%count](%count, %shift, %data) : [index](index, f32, tensor<[%count]xf32>)
  check.expect.equal actual(%data) expected(%wanted) : tensor<[%count]xf32>
  check.return
}

check.benchmark<@tails> @large {count = 4096}
"""


class Outcome(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def rows(self):
        return [json.loads(line, parse_constant=_not_json) for line in self.data.splitlines()]

    @property
    def json(self):
        [document] = self.rows
        return document


def run(command):
    """Run a command line through its entry point, in this process."""
    words = shlex.split(command)
    out, err = TextIOWrapper(BytesIO(), encoding="utf-8", write_through=True), StringIO()
    with patch.object(sys, "argv", words), redirect_stdout(out), redirect_stderr(err):
        status = PROGRAMS[words[0]].load()()
    return Outcome(status, out.buffer.getvalue(), err.getvalue())


def spawn(command, stdin=""):
    """Run a command line as a process of its own."""
    program, *words = shlex.split(command)
    program = Path(sys.executable).with_name(program)
    done = subprocess.run([program, *words], input=stdin.encode(), capture_output=True)
    return Outcome(done.returncode, done.stdout, done.stderr.decode())


def _not_json(word):
    raise ValueError(f"{word} is not JSON")
