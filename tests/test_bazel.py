"""The rules under bazel/, through real Bazel in a workspace outside the checkout.

Each run of Bazel costs a JVM's start, so one test builds and runs everything.
"""

import json
import re

import numpy as np
import pytest
from bazel_workspace import CHECKOUT, Workspace, write
from commands import SCALE

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.hip import has_card

CHECKS = SCALE.partition("check.case")[2]
DECLARED = "kernel.decl @scale(%count: index) launch(%count: index, %shift: f32, %data: buffer)\n\n"
READER = """\
check.case public @reads {
  %found = check.file.read.npy path("ones.npy") : tensor<3xf32>
  %wanted = check.generate.fill value(1.0) : tensor<3xf32>
  check.expect.equal actual(%found) expected(%wanted) : tensor<3xf32>
  check.return
}
"""
BUILD = """\
load("@hrx//loom/build_tools/bazel:defs.bzl", "loom_kernel_binary", "loom_kernel_library", "loom_library", "loom_test")
load("@hrx//loom/target/amdgpu:execution_profiles.bzl", "AMDGPU_HARDWARE_PROFILE")
load("@hrx//loom/target/cpu:execution_profiles.bzl", "CPU_PROFILE", "REFERENCE_PROFILE")

loom_kernel_library(
    name = "scale",
    srcs = ["scale.loom"],
    execution_profiles = [AMDGPU_HARDWARE_PROFILE],
    targets = ["@hrx//loom/target/amdgpu:gfx11-generic"],
)
loom_library(name = "wrong_checks", srcs = ["wrong.loom"])
loom_test(name = "wrong", module = ":wrong_checks", execution_profiles = [REFERENCE_PROFILE])
loom_kernel_library(
    name = "user",
    srcs = ["user.loom", "reader.loom"],
    data = ["ones.npy"],
    deps = [":wrong_checks"],
    execution_profiles = [CPU_PROFILE],
)
loom_kernel_binary(name = "native", deps = [":scale"], target = "@hrx//loom/target/cpu:x86-64-v3")
"""


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path)
    files = {
        "BUILD.bazel": BUILD,
        "scale.loom": SCALE,
        "wrong.loom": SCALE.replace("step(2.0)", "step(3.0)").replace("@tails", "@other"),
        "user.loom": f"{DECLARED}check.case{CHECKS}",
        "reader.loom": READER.replace("  %wanted", "    %wanted"),
    }
    write(workspace.root, files)
    np.save(workspace.root / "ones.npy", np.ones(3, np.float32))
    return workspace


def log(workspace, test):
    return (workspace.root / "bazel-testlogs" / f"{test}_test" / "test.log").read_text()


@pytest.mark.conformance
def test_the_rules(workspace):
    done = workspace.bazel("test", "//...", "--@hrx//loom/target/amdgpu:allow_emulator")
    assert done.returncode == 3, done.stderr
    assert dict(re.findall(r"^//:(\w+)_test +(\w+)", done.stdout, re.MULTILINE)) == {
        "scale_lint_scale": "PASSED",
        "scale_format_scale": "PASSED",
        "scale_plan": "PASSED",
        "scale_compile_gfx11_generic": "PASSED",
        "scale_execute_amdgpu_hardware": "PASSED",
        "wrong_execute_reference": "FAILED",
        "user_lint_user": "PASSED",
        "user_lint_reader": "PASSED",
        "user_format_user": "PASSED",
        "user_format_reader": "FAILED",
        "user_plan": "PASSED",
        "user_execute_cpu": "PASSED",
    }
    assert "found 2.5, wanted 3.5" in log(workspace, "wrong_execute_reference")

    built = workspace.root / "bazel-bin"
    assert b"tails" not in (built / "scale_gfx11_generic.hsaco").read_bytes()
    assert (built / "native.o").read_bytes().startswith(b"\x7fELF")
    assert (built / "scale.loombc").stat().st_size
    outputs = workspace.root / "bazel-testlogs/user_execute_cpu_test/test.outputs"
    cases = json.loads((outputs / "test.json").read_text())
    assert {sample["case"] for sample in cases["samples"]} == {"tails", "reads"}
    [item] = json.loads((outputs / "benchmark.json").read_text())["work_items"]
    assert item["measurement"]["timing_ns"]["count"] == 1

    # Without the flag, the hardware profile demands a card.
    done = workspace.bazel(
        "test", "//...", "--test_tag_filters=loom-execution-profile=amdgpu_hardware"
    )
    assert re.findall(r"^//:\w+", done.stdout, re.MULTILINE) == [
        "//:scale_execute_amdgpu_hardware_test"
    ]
    assert done.returncode == (0 if has_card() else 3)
    assert has_card() or "no AMD GPU can be used" in log(workspace, "scale_execute_amdgpu_hardware")


def test_every_chip_has_a_label():
    labels = re.findall(
        r'^    "(gfx.*)",',
        (CHECKOUT / "bazel/loom/target/amdgpu/BUILD.bazel").read_text(),
        re.MULTILINE,
    )
    assert labels == [name for name, chip in CHIPS.items() if chip.family != "gfx9"]
