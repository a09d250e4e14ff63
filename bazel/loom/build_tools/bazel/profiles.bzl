"""Where a test runs, and what code is built for."""

def loom_execution_profile(
        name,
        target_family,
        target_class,
        executor,
        runner_args = [],
        build_requirements = [],
        run_requirements = [],
        resource_group = None,
        tags = []):
    """A value for `execution_profiles`; it makes no target.

    Args:
      name: goes into the names of the tests.
      target_family: such as `amdgpu`; for the query tags.
      target_class: such as `gpu`; for the query tags.
      executor: such as `hardware`; for the query tags.
      runner_args: flags for the test and benchmark tools. May be a `select`.
      build_requirements: constraints that the target platform must have, or the tests are skipped.
      run_requirements: constraints on the platform that executes the tests.
      resource_group: if given, local tests of this profile run one at a time.
      tags: more tags for the tests.

    Returns:
      The profile.
    """
    tags = tags + [
        "loom-execution-profile=" + name,
        "loom-target-family=" + target_family,
        "loom-target-class=" + target_class,
        "loom-executor=" + executor,
    ]
    if resource_group:
        tags = tags + ["loom-resource-group=" + resource_group, "exclusive-if-local"]
    return struct(
        name = name,
        runner_args = runner_args,
        build_requirements = build_requirements,
        run_requirements = run_requirements,
        tags = tags,
    )

LoomTargetInfo = provider(
    doc = "What a target label stands for.",
    fields = {"target": "The value of --target.", "suffix": "The artifact's file extension."},
)

loom_target = rule(
    implementation = lambda ctx: [LoomTargetInfo(target = ctx.attr.target, suffix = ctx.attr.suffix)],
    doc = "A label for `targets`.",
    attrs = {"target": attr.string(mandatory = True), "suffix": attr.string(mandatory = True)},
)

switch = rule(
    implementation = lambda ctx: [],
    doc = "A build flag that is on or off.",
    build_setting = config.bool(flag = True),
)
