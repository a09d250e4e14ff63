"""Follows a page of the manual as a reader would: each of its examples in turn, in one folder.

    python manual.py PAGE

A block whose first line is a comment with a file's name is saved under that name. `sh` blocks must
succeed, and `python` blocks share their names. In a `console` block, each line after a command is
part of that command's output, with `...` for anything; the command fails only if that shows an error.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from manual_props import NOT_RUN, PRELUDES, lay_out

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
_NAMED = re.compile(r"(?:#|//) ([\w.]+\.\w+)\n")


def examples(page):
    return _BLOCK.findall(page.read_text("utf-8"))


def follow(page):
    folder, names = Path.cwd(), {"__name__": "reader"}
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    lay_out(folder, page)
    prelude = PRELUDES.get(page.name, "")
    for number, (language, text) in enumerate(examples(page)):
        if named := _NAMED.match(text):
            Path(named[1]).write_text(text)
        if language == "python" and not any(part in text for part in NOT_RUN):
            (path := folder / f"example_{number}.py").write_text(text := prelude + text)
            exec(compile(text, path, "exec"), names)
            prelude = ""
        elif language == "sh":
            for command in text.splitlines():
                _run(command, [])
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, *shown = step.splitlines()
                _run(command, shown)


def _run(command, shown):
    if any(part in command for part in NOT_RUN):
        return
    done = subprocess.run([shutil.which("bash"), "-c", command], capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert bool(done.returncode) == any("error:" in line for line in shown), f"{command}\n{output}"
    for line in shown:
        assert re.search(".*".join(map(re.escape, line.strip().split("..."))), output), (
            line,
            output,
        )


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
