"""Running tests as native code, or in the checking interpreter."""

load("//loom/build_tools/bazel:profiles.bzl", "loom_execution_profile")

CPU_PROFILE = loom_execution_profile(
    name = "cpu",
    target_family = "cpu",
    target_class = "cpu",
    executor = "hardware",
    runner_args = ["--device=cpu"],
)

REFERENCE_PROFILE = loom_execution_profile(
    name = "reference",
    target_family = "reference",
    target_class = "cpu",
    executor = "interpreter",
    runner_args = ["--device=reference"],
)
