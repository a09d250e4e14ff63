"""Running tests on an AMD card, or on the emulator."""

load("//loom/build_tools/bazel:profiles.bzl", "loom_execution_profile")

AMDGPU_HARDWARE_PROFILE = loom_execution_profile(
    name = "amdgpu_hardware",
    target_family = "amdgpu",
    target_class = "gpu",
    executor = "hardware",
    runner_args = select({
        Label(":emulator_allowed"): ["--device=amdgpu"],
        "//conditions:default": ["--device=amdgpu:hardware"],
    }),
    resource_group = "gpu",
    tags = ["requires-gpu-amd"],
)

AMDGPU_EMULATOR_PROFILE = loom_execution_profile(
    name = "amdgpu_emulator",
    target_family = "amdgpu",
    target_class = "gpu",
    executor = "emulator",
    runner_args = ["--device=amdgpu:emulator"],
)
