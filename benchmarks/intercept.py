"""What `sass2mlir intercept` adds to a launch, against the tests' stand-in for the driver."""

import subprocess
import sys
import tempfile
from pathlib import Path

from cubins import NOP, cubin
from cuda_stand_in import StandIn, driver_program

_LAUNCHES, _RUNS = 50_000, 5  # Few enough for the shim's ring, as at a real driver's pace.


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (image := Path(folder, "k.cubin")).write_bytes(cubin({"k": NOP}))
        intercept = [Path(sys.executable).with_name("sass2mlir"), "intercept", "-qo", folder, "--"]
        for way in ("linked", "runtime", "graph"):
            program = [driver_program(), way, image, "k", str(_LAUNCHES)]
            plain, hooked = (
                min(
                    int(subprocess.check_output(command, env=StandIn().environment))
                    for _ in range(_RUNS)
                )
                for command in (program, intercept + program)
            )
            print(f"{way:8} {plain:4} ns a launch, and {hooked - plain:4} ns more intercepted")


if __name__ == "__main__":
    main()
