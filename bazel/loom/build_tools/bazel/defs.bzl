"""Rules for Loom files. docs/bazel.md is their manual."""

load(":profiles.bzl", _loom_execution_profile = "loom_execution_profile")
load(
    ":rules.bzl",
    "artifact_test",
    "config_flags",
    "module_test",
    "source_test",
    _loom_kernel_binary = "loom_kernel_binary",
    _loom_library = "loom_library",
)

loom_execution_profile = _loom_execution_profile
loom_kernel_binary = _loom_kernel_binary
loom_library = _loom_library

# What a card's driver is found and chosen by.
_GPU_ENVIRONMENT = ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "LD_LIBRARY_PATH"]

def _word(label, kept = ""):
    """A label as part of a name, with `_` for all punctuation but that which is `kept`."""
    own = native.package_relative_label(label)
    inside = own.package == native.package_name() or own.package.startswith("loom/target/")
    text = own.name if inside else own.package + "/" + own.name
    return "".join([each if each.isalnum() or each in kept else "_" for each in text.removesuffix(".loom").elems()])

def _host_test(rule, name, tags, **attributes):
    rule(name = name, size = "small", tags = tags + ["hostonly"], **attributes)
    return name

def _compile_tests(name, module, targets, configs, tags):
    tests = []
    for target in targets:
        binary = "%s_%s" % (name, _word(target))
        loom_kernel_binary(name = binary, deps = [module], target = target, configs = configs, tags = tags, testonly = True)
        tests.append(_host_test(artifact_test, "%s_compile_%s_test" % (name, _word(target)), tags, binary = binary))
    return tests

def _execute_tests(name, profiles, flags, smoke, tags, **attributes):
    tests = []
    for profile in profiles:
        tests.append("%s_execute_%s_test" % (name, profile.name))
        module_test(
            name = tests[-1],
            steps = ["cases", "benchmarks"] if smoke else ["cases"],
            flags = profile.runner_args + flags,
            env_inherit = _GPU_ENVIRONMENT if "loom-target-class=gpu" in profile.tags and "loom-executor=hardware" in profile.tags else [],
            tags = tags + profile.tags,
            target_compatible_with = profile.build_requirements,
            exec_compatible_with = profile.run_requirements,
            **attributes
        )
    return tests

def _suite(name, tests, tags, visibility):
    # A suite's tags filter its tests, which have them all.
    native.test_suite(name = name, tests = tests, tags = tags, visibility = visibility)

def loom_kernel_library(
        name,
        srcs,
        deps = [],
        execution_profiles = [],
        targets = [],
        configs = {},
        data = [],
        benchmark_smoke = True,
        timeout = None,
        tags = [],
        visibility = None):
    """A `loom_library`, and the suite NAME_test.

    Args:
      name: the library's name.
      srcs: Loom files.
      deps: libraries that define what `srcs` declare. Their checks are not run.
      execution_profiles: where the cases and benchmarks run.
      targets: what to build a deployment artifact for.
      configs: config values for the tests and their artifacts.
      data: files that cases read.
      benchmark_smoke: whether each benchmark runs once.
      timeout: Bazel's timeout for the tests that execute.
      tags: for every target.
      visibility: of the library and the suite.
    """
    loom_library(name = name, srcs = srcs, deps = deps, tags = tags, visibility = visibility)
    tests = [
        _host_test(source_test, "%s_%s_%s_test" % (name, command[0], _word(src, "-./")), tags, src = src, command = command)
        for src in srcs
        if not str(src).endswith(".loombc")
        for command in (["lint"], ["format", "--check"])
    ]
    flags = config_flags(configs)
    tests.append(_host_test(module_test, name + "_plan_test", tags, module = name, steps = ["plan"], flags = flags))
    tests += _compile_tests(name, name, targets, configs, tags)
    tests += _execute_tests(name, execution_profiles, flags, benchmark_smoke, tags, module = name, data = data, timeout = timeout)
    _suite(name + "_test", tests, tags, visibility)

def loom_test(
        name,
        srcs = [],
        module = None,
        deps = [],
        execution_profiles = [],
        compile_targets = [],
        configs = {},
        case = None,
        args = [],
        data = [],
        timeout = None,
        tags = [],
        visibility = None):
    """A suite that runs the cases of `srcs`, or of the library `module`.

    Args:
      name: the suite's name.
      srcs: Loom files.
      module: a library, in place of `srcs` and `deps`.
      deps: libraries that define what `srcs` declare.
      execution_profiles: where the cases run.
      compile_targets: what the kernels must compile for.
      configs: config values.
      case: the only case to run.
      args: more flags for the test tool.
      data: files that cases read.
      timeout: Bazel's timeout for the tests that execute.
      tags: for every target.
      visibility: of the suite.
    """
    if bool(srcs) == bool(module) or (module and deps):
        fail("%s: give either srcs and deps, or module" % name)
    if not execution_profiles and not compile_targets:
        fail("%s would test nothing: give execution_profiles or compile_targets" % name)
    if srcs:
        module = name + "_module"
        loom_library(name = module, srcs = srcs, deps = deps, tags = tags, testonly = True)
    flags = config_flags(configs) + (["--case=" + case] if case else []) + args
    tests = _compile_tests(name, module, compile_targets, configs, tags)
    tests += _execute_tests(name, execution_profiles, flags, False, tags, module = module, data = data, timeout = timeout)
    _suite(name, tests, tags, visibility)
