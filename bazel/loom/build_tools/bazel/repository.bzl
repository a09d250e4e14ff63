"""The repository that holds Treadle's tools: a Python, its libraries and Treadle, all as files."""

_BUILD = """\
package(default_visibility = ["//visibility:public"])

exports_files(["launch.sh"])

filegroup(
    name = "files",
    srcs = ["launch.sh"] + glob(["python/**"]),
)
"""

def _python(ctx, here):
    checkout = here.realpath.dirname.dirname.dirname.dirname
    command = ctx.which("treadle")
    candidates = [
        checkout.get_child(".venv", "bin", "python"),
        command and command.realpath.dirname.get_child("python"),
        ctx.which("python3"),
    ]
    faults = []
    for python in [each for each in candidates if each and each.exists]:
        trial = ctx.execute([python, "-I", "-c", "import treadle"])
        if trial.return_code == 0:
            return python
        faults.append("\n%s: %s" % (python, trial.stderr.strip().split("\n")[-1]))
    fail("no Python has Treadle: run `make bytecode` in %s, or put `treadle` on PATH%s" % (checkout, "".join(faults)))

def _tools_repository(ctx):
    script = ctx.path(Label(":collect.py"))
    ctx.watch(script)
    done = ctx.execute([_python(ctx, script.dirname), "-I", script, "python"])
    if done.return_code:
        fail("cannot collect Treadle's tools:\n" + done.stderr)
    for path in done.stdout.splitlines():
        ctx.watch(path)
    ctx.template("launch.sh", Label(":launch.sh"))
    ctx.file("BUILD.bazel", _BUILD)

tools_repository = repository_rule(
    implementation = _tools_repository,
    doc = "Copies an installed Treadle, and does so again when that changes. Downloads nothing.",
    configure = True,
)

def hrx_repositories():
    """What MODULE.bazel does, for a project that has a WORKSPACE file instead."""
    tools_repository(name = "treadle_tools")
