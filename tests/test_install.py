"""Installs Treadle as a user would, and follows the README with no compiler on the PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from witnesses import require

ROOT = Path(__file__).parents[1]
ON_REQUEST = pytest.mark.whole_library


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("python", "source"),
    [
        (sys.executable, "wheel"),
        pytest.param(sys.executable, "git", marks=ON_REQUEST),
        pytest.param("python3.13", "wheel", marks=ON_REQUEST),
        pytest.param("python3.13", "git", marks=ON_REQUEST),
    ],
    ids=["wheel", "git", "3.13-wheel", "3.13-git"],
)
def test_the_readme_works_when_installed(python, source, tmp_path):
    require(shutil.which(python), python)
    tools, home = tmp_path / "venv/bin", tmp_path / "home"
    subprocess.run([python, "-m", "venv", tools.parent], check=True)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [tools / "pip", "wheel", "-q", "--no-deps", ROOT, "-w", tmp_path], check=True
        )
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([tools / "pip", "install", "-q", "--no-compile", requirement], check=True)
    (tools / "bash").symlink_to(shutil.which("bash"))
    home.mkdir()
    command = [tools / "python", ROOT / "tests/manual.py", ROOT / "README.md"]
    environment = {"PATH": str(tools), "HOME": str(home)}
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (home / "softmax.html").exists()
