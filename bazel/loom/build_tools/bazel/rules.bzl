"""The rules behind the macros of defs.bzl. Every action declares the tools' files as inputs."""

load(":profiles.bzl", "LoomTargetInfo")

LoomLibraryInfo = provider(
    doc = "A merged module, and the libraries that satisfy its declarations.",
    fields = {
        "module": "The .loombc file of the library's own sources.",
        "libraries": "A depset of the modules of all its dependencies, direct or not.",
    },
)

_TOOLS = {
    "_launcher": attr.label(default = "@treadle_tools//:launch.sh", allow_single_file = True),
    "_tools": attr.label(default = "@treadle_tools//:files"),
}
_SOURCES = [".loom", ".loombc"]

def _run(ctx, tool, arguments, inputs, outputs):
    ctx.actions.run(
        executable = ctx.file._launcher,
        arguments = [tool] + arguments,
        inputs = inputs,
        tools = ctx.attr._tools[DefaultInfo].files,
        outputs = outputs,
        mnemonic = "Loom" + tool.capitalize(),
        progress_message = "Running loom-%s for %%{label}" % tool,
    )

def config_flags(configs):
    return ["--config=%s=%s" % pair for pair in configs.items()]

def _library(ctx):
    if not ctx.files.srcs:
        fail("srcs must name at least one file")
    module = ctx.actions.declare_file(ctx.label.name + ".loombc")
    deps = [dep[LoomLibraryInfo] for dep in ctx.attr.deps]
    direct = [dep.module for dep in deps]
    arguments = [file.path for file in ctx.files.srcs] + ["--library=" + file.path for file in direct]
    arguments += ["--mode=merge", "--to=bytecode", "--output=" + module.path]
    _run(ctx, "link", arguments, ctx.files.srcs + direct, [module])
    libraries = depset(direct, transitive = [dep.libraries for dep in deps])
    return [DefaultInfo(files = depset([module])), LoomLibraryInfo(module = module, libraries = libraries)]

loom_library = rule(
    implementation = _library,
    doc = "Merges `srcs` into NAME.loombc. What they only declare stays in `deps`.",
    attrs = _TOOLS | {
        "srcs": attr.label_list(allow_files = _SOURCES),
        "deps": attr.label_list(providers = [LoomLibraryInfo]),
    },
)

def _binary(ctx):
    name, target = ctx.label.name, ctx.attr.target[LoomTargetInfo]
    deps = [dep[LoomLibraryInfo] for dep in ctx.attr.deps]

    # With no sources of its own, a binary is made of its direct dependencies.
    inputs = ctx.files.srcs or [dep.module for dep in deps]
    if not inputs:
        fail("give srcs or deps")
    every = depset([dep.module for dep in deps], transitive = [dep.libraries for dep in deps])
    libraries = [file for file in every.to_list() if file not in inputs]
    roots = ["--root=" + root for root in ctx.attr.roots]
    linked = ctx.actions.declare_file(name + ".linked.loombc")
    arguments = [file.path for file in inputs] + ["--library=" + file.path for file in libraries]
    arguments += roots + ["--mode=link", "--strip-check", "--to=bytecode", "--output=" + linked.path]
    _run(ctx, "link", arguments, inputs + libraries, [linked])

    artifact = ctx.actions.declare_file(ctx.attr.out or name + target.suffix)
    report = ctx.actions.declare_file(name + ".compile.json")
    arguments = [linked.path, "--target=" + target.target, "--output=" + artifact.path] + roots
    arguments += config_flags(ctx.attr.configs) + ["--compile-report-output=" + report.path]
    _run(ctx, "compile", arguments, [linked], [artifact, report])
    return [
        DefaultInfo(files = depset([artifact])),
        OutputGroupInfo(linked_modules = depset([linked]), compile_reports = depset([report])),
    ]

loom_kernel_binary = rule(
    implementation = _binary,
    doc = "Links what the roots reach, without checks, and compiles it for one target.",
    attrs = _TOOLS | {
        "srcs": attr.label_list(allow_files = _SOURCES),
        "deps": attr.label_list(providers = [LoomLibraryInfo]),
        "roots": attr.string_list(),
        "configs": attr.string_dict(),
        "target": attr.label(mandatory = True, providers = [LoomTargetInfo]),
        "out": attr.string(),
    },
)

def _quoted(word):
    return "'%s'" % word.replace("'", "'\\''")

def _script(ctx, lines, files):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    head = ["#!/bin/sh", "set -e", "tool=" + _quoted(ctx.file._launcher.short_path)]
    ctx.actions.write(script, "\n".join(head + lines + [""]), is_executable = True)
    runfiles = ctx.runfiles(files, transitive_files = ctx.attr._tools[DefaultInfo].files)
    return DefaultInfo(executable = script, runfiles = runfiles)

def _command(*words):
    return " ".join(['"$tool"'] + [_quoted(word) for word in words])

def _source_test(ctx):
    return [_script(ctx, [_command(*(ctx.attr.command + [ctx.file.src.short_path]))], [ctx.file.src])]

source_test = rule(
    implementation = _source_test,
    doc = "Runs a command on one source file.",
    test = True,
    attrs = _TOOLS | {"src": attr.label(allow_single_file = True), "command": attr.string_list()},
)

def _artifact_test(ctx):
    artifact = ctx.file.binary
    files = [artifact] + ctx.attr.binary[OutputGroupInfo].compile_reports.to_list()
    lines = ["test -s " + _quoted(file.short_path) for file in files]
    if artifact.extension == "hsaco":
        lines.append(_command("main", "inspect", artifact.short_path))
    return [_script(ctx, lines, files)]

artifact_test = rule(
    implementation = _artifact_test,
    doc = "Checks that a binary and its report are not empty, and that a code object can be read.",
    test = True,
    attrs = _TOOLS | {"binary": attr.label(allow_single_file = True)},
)

def _module_test(ctx):
    info = ctx.attr.module[LoomLibraryInfo]
    libraries = info.libraries.to_list()
    shared = [info.module.short_path] + ["--library=" + file.short_path for file in libraries]
    shared += ctx.attr.flags
    outputs = '"${TEST_UNDECLARED_OUTPUTS_DIR:-$TEST_TMPDIR}"'
    tail = ' --file-output-dir=%s "$@"' % outputs
    once = ["--iterations=1", "--warmup-iterations=0", "--allow-empty"]
    plan = ["--dry-run", "--output-format=jsonl", "--compile-report=none", "--allow-empty"]
    steps = {
        "plan": _command("bench", *(shared + plan)),
        "cases": _command("test", *(shared + ["--allow-empty"])) + tail + " >%s/test.json" % outputs,
        "benchmarks": _command("bench", *(shared + once)) + tail + " >%s/benchmark.json" % outputs,
    }
    lines = [steps[step] for step in ctx.attr.steps]
    return [
        _script(ctx, lines, [info.module] + libraries + ctx.files.data),
        RunEnvironmentInfo(inherited_environment = ctx.attr.env_inherit),
    ]

module_test = rule(
    implementation = _module_test,
    doc = "Plans a library's benchmarks, runs its cases, or runs each benchmark once.",
    test = True,
    attrs = _TOOLS | {
        "module": attr.label(providers = [LoomLibraryInfo]),
        "steps": attr.string_list(),
        "flags": attr.string_list(),
        "data": attr.label_list(allow_files = True),
        "env_inherit": attr.string_list(),
    },
)
