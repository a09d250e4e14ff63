"""A Bazel workspace that uses this checkout's rules, and needs no network."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

from witnesses import require

CHECKOUT = Path(__file__).parent.parent
MODULE = f"""\
bazel_dep(name = "hrx", version = "0.0.0")
local_path_override(module_name = "hrx", path = "{CHECKOUT / "bazel"}")
"""
# Bazel's built-in module depends on others, and of those it loads no more than this.
STUBS = {
    "platforms/host/BUILD": 'platform(name = "host", visibility = ["//visibility:public"])',
    "platforms/host/constraints.bzl": "HOST_CONSTRAINTS = []",
    "rules_shell/shell/BUILD": "",
    "rules_shell/shell/sh_binary.bzl": "def sh_binary(name, **_):\n    native.filegroup(name = name)",
}


class Workspace:
    """`root` holds the user's files. Bazel's own go beside it."""

    def __init__(self, folder):
        # conda-forge's `bazel` is a script beside this program, and leaves no server running.
        path = f"{CHECKOUT}/build/bazel/bin:{os.environ['PATH']}"
        found = shutil.which("bazel-real", path=path)
        require(found, "bazel, from conda-forge")
        self.program = Path(found).resolve()
        self.folder, self.root = folder, folder / "workspace"
        options = [f"--registry=file://{folder}/empty", "--lockfile_mode=off"]
        options += ["--experimental_repository_disable_download", *self._stubs(folder / "stubs")]
        # The sandbox has a /tmp of its own, which would hide a Bazel that is installed there.
        options += [f"--sandbox_add_mount_pair={self.program.parent.parent}"]
        write(self.root, {"MODULE.bazel": MODULE})
        write(self.root, {".bazelrc": "\n".join(f"common {option}" for option in options)})

    def bazel(self, *words):
        startup = [f"--output_base={self.folder}/output", "--nohome_rc"]
        startup += ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--host_jvm_args=-XX:+UseSerialGC"]
        return subprocess.run(
            [self.program.with_name("bazel"), *startup, *words],
            cwd=self.root,
            env={**os.environ, "JAVA_HOME": str(self.program.parent.parent / "lib" / "jvm")},
            capture_output=True,
            text=True,
        )

    def _stubs(self, folder):
        with zipfile.ZipFile(self.program) as archive:
            text = archive.read("embedded_tools/MODULE.bazel").decode()
            platforms = [f"platforms/{each}BUILD" for each in ("", "os/", "cpu/")]
            archive.extractall(folder, platforms)
        names = re.findall(r'^bazel_dep\(name = "(.+?)"(?!.*repo_name = None)', text, re.MULTILINE)
        write(
            folder, {f"{name}/MODULE.bazel": f'module(name = "{name}")' for name in names} | STUBS
        )
        return [f"--override_module={name}={folder / name}" for name in names]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.rstrip("\n") + "\n")
