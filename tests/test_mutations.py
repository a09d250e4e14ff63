"""A quick run of tools/fuzz_readers.py, in a process of its own because it caps its memory."""

import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent


def test_mutants_of_every_format_give_a_result_or_an_error():
    command = [sys.executable, "-m", "tools.fuzz_readers", "--count=70"]
    settings = os.environ | {"PYTHONPATH": str(TESTS)}
    done = subprocess.run(command, cwd=TESTS.parent, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tallies = re.findall(r"^(\w+): [1-9]\d* accepted, [1-9]\d* refused, 0 f", done.stdout, re.M)
    assert tallies == ["loom", "loombc", "s", "hsaco", "cubin", "fatbin", "mlir"]
