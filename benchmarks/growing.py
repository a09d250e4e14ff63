"""Source files of any size `n`, each growing in one of the ways that real ones do."""

import random
from collections.abc import Iterable
from pathlib import Path

AXPY = (Path(__file__).parents[1] / "examples" / "axpy.s").read_text()
VIEW = "view<[%n]xf32>"


def _lines(lines: Iterable[str], indent: int = 0) -> str:
    return "".join(f"{' ' * indent}{line}\n" for line in lines)


def _loom_kernel(body: Iterable[str], last: str, name: str = "k", buffers: int = 1) -> str:
    """A kernel whose `body` makes the value `last`, which it stores, from the loaded `%v0`."""
    parameters = "".join(f", %b{b}: buffer" for b in range(buffers))
    views = (f"%x{b} = buffer.view %b{b}[%start] : buffer -> {VIEW}" for b in range(buffers))
    return f"""kernel.def @{name}(%groups: index) {{
  %c1 = index.constant 1 : index
  %c64 = index.constant 64 : index
  kernel.launch.config workgroups(%groups, %c1, %c1) workgroup_size(%c64, %c1, %c1) : index
}} launch(%n: index, %out: buffer{parameters}) {{
  %start = index.constant 0 : offset
  %y = buffer.view %out[%start] : buffer -> {VIEW}
{_lines(views, 2)}  %i = kernel.workitem.dispatch.id<x> : index
  %v0 = view.load %x0[%i] : {VIEW} -> f32
{_lines(body, 2)}  view.store {last}, %y[%i] : f32, {VIEW}
  kernel.return
}}
"""


def _loom_case(name: str, kernel: str = "k", groups: int = 1, buffers: int = 1) -> str:
    """Zeros in, and zeros out."""
    size = 64 * groups + 4096
    tensor = f"tensor<{size}xf32>"
    arguments, types = ", %x" * buffers, f", {tensor}" * (buffers + 1)
    return f"""check.case public @{name} {{
  %groups = check.literal value({groups}) : index
  %n = check.literal value({size}) : index
  %x = check.generate.iota offset(0.0) step(0.0) : {tensor}
  %y = check.generate.iota offset(0.0) step(0.0) : {tensor}
  kernel.launch @{kernel}[%groups](%n, %y{arguments}) : [index](index{types})
  check.expect.equal actual(%y) expected(%x) : {tensor}
  check.return
}}
check.benchmark<@{name}> @time_{name}
"""


def _loom_steps(n: int) -> Iterable[str]:
    """An unrolled stencil: each step loads a neighbour, and mixes it with recent values."""
    choose = random.Random(n)
    for s in range(1, n + 1):
        yield f"%c{s} = index.constant {s} : index"
        yield f"%at{s} = index.add %i, %c{s} : index"
        yield f"%w{s} = view.load %x0[%at{s}] : {VIEW} -> f32"
        earlier = choose.randrange(max(0, s - 8), s)
        yield f"%v{s} = scalar.fmaf %v{s - 1}, %w{s}, %v{earlier} : f32"


def long_loom(n: int) -> str:
    return _loom_kernel(_loom_steps(n), f"%v{n}") + _loom_case("zeros")


def many_loom(n: int) -> str:
    return "".join(
        _loom_kernel(_loom_steps(2 + k % 5), "%v2", f"k{k}") + _loom_case(f"zeros{k}", f"k{k}")
        for k in range(n)
    )


def branches_loom(n: int) -> str:
    body = (
        f"""%is{s} = scalar.cmpf ogt, %v{s}, %v0 : f32
  %v{s + 1} = scf.if %is{s} -> (f32) {{
    view.store %v{s}, %y[%i] : f32, {VIEW}
    scf.yield %v0 : f32
  }} else {{
    %more{s} = scalar.fmaf %v{s}, %v{s}, %v0 : f32
    scf.yield %more{s} : f32
  }}"""
        for s in range(n)
    )
    return _loom_kernel(body, f"%v{n}") + _loom_case("zeros")


def deep_loom(n: int) -> str:
    """Loops and branches in turn, each within the last."""
    opening = [f"%c{c} = index.constant {c} : index" for c in (0, 1)]
    closing, inner = [], f"%v{n}"
    for s in range(n):
        opening += [
            f"%trips{s} = index.min %n, %c1 : index",
            f"%r{s} = scf.for %j{s} = [%c0 to %trips{s} step %c1](%u{s} = %v{s} : f32) -> (f32) {{",
            f"%v{s + 1} = scalar.fmaf %u{s}, %u{s}, %v0 : f32",
            f"%is{s} = scalar.cmpf oge, %v{s + 1}, %v0 : f32",
            f"%t{s} = scf.if %is{s} -> (f32) {{",
        ]
    for s in reversed(range(n)):
        closing += [f"scf.yield {inner} : f32", "} else {", f"scf.yield %u{s} : f32", "}"]
        closing += [f"scf.yield %t{s} : f32", "}"]
        inner = f"%r{s}"
    return _loom_kernel(opening + closing, inner) + _loom_case("zeros")


def parameters_loom(n: int) -> str:
    body = (
        f"%w{b} = view.load %x{b}[%i] : {VIEW} -> f32\n  %v{b + 1} = scalar.addf %v{b}, %w{b} : f32"
        for b in range(n)
    )
    return _loom_kernel(body, f"%v{n}", buffers=n) + _loom_case("zeros", buffers=n)


def vector_loom(n: int) -> str:
    body = [
        f"%row = vector.load %x0[%i] : {VIEW} -> vector<{n}xf32>",
        f"%whole = vector.fptosi %row : vector<{n}xf32> to vector<{n}xi32>",
        "%none = scalar.constant 0 : i32",
        f"%count = vector.reduce<addi> %whole, %none : vector<{n}xi32>, i32",
        "%start_at = scalar.sitofp %count : i32 to f32",
        f"%sum = vector.reduce<addf> %row, %start_at : vector<{n}xf32>, f32",
    ]
    return _loom_kernel(body, "%sum") + _loom_case("zeros")


def cases_loom(n: int) -> str:
    cases = (_loom_case(f"zeros{c}", groups=1 + c % 7) for c in range(n))
    return _loom_kernel(_loom_steps(2), "%v2") + "".join(cases)


def data_loom(n: int) -> str:
    return _loom_kernel(_loom_steps(2), "%v2") + _loom_case("zeros", groups=n)


def _python_kernel(body: Iterable[str], inputs: int = 1, rows: int = 8) -> str:
    """A kernel `k`, whose `body` makes `v` from row `r` of its inputs; and arrays to call it on."""
    views = "".join(f'x{i}: I.In[I.f32, ("R", "C")], ' for i in range(inputs))
    return f"""import numpy as np
import treadle
import treadle.language as I


@treadle.kernel
def k({views}y: I.Out[I.f32, ("R", "C")]):
    for r in I.parallel(I.domain(0, y.shape[0])):
        v = x0[r, :]
{_lines(body, 8)}        y[r, :] = v


inputs = [np.ones(({rows}, 256), np.float32) for _ in range({inputs})]
y = np.empty_like(inputs[0])
"""


def long_py(n: int) -> str:
    return _python_kernel(f"v = I.maximum(v * 0.{s + 1} + x0[r, :], v - {s}.5)" for s in range(n))


def stages_py(n: int) -> str:
    """Normalisations one after another, so that each needs a loop of its own."""
    stage = "v = v / (I.reduce.max(I.abs(v), axis=0) + {}.5) + x0[r, :]"
    return _python_kernel(map(stage.format, range(n)))


def deep_py(n: int) -> str:
    nest = (
        f"{'    ' * s}if x0[r, 0] > {-s}.5:\n{'    ' * (s + 3)}a = a * a + {s}.0" for s in range(n)
    )
    return _python_kernel(["a = x0[r, 0]", *nest, "v = v + a"])


def parameters_py(n: int) -> str:
    return _python_kernel((f"v = v + x{i}[r, :]" for i in range(n)), inputs=n)


def data_py(n: int) -> str:
    return _python_kernel(["v = v / I.reduce.max(I.abs(v), axis=0)"], rows=n)


def call_py(_: int) -> str:
    return _python_kernel([], rows=1) + "[x] = inputs\n"


def axpy_s(_: int) -> str:
    return AXPY


def long_s(n: int) -> str:
    """AXPY, with `n` blocks of mixed instructions and a branch in each."""
    choose = random.Random(n)
    body = ""
    for s in range(n):
        a, b, c = (f"v{choose.randrange(4, 64)}" for _ in range(3))
        body += f"""\tv_add_nc_u32_e32 {a}, {choose.randrange(1 << 20)}, v1
\tv_fma_f32 {b}, {a}, -v3, v2
\ts_add_co_i32 s{choose.randrange(8, 40)}, s3, {s}
\ts_cbranch_execz .Lpast{s}
\tv_max_num_f32_e32 {c}, {b}, {a}
.Lpast{s}:
"""
    text = AXPY.replace("\tv_fmac", f"{body}\tv_fmac").replace("free_sgpr 8", "free_sgpr 40")
    return (
        text.replace("vgpr 4", "vgpr 64")
        .replace("count: 4", "count: 64")
        .replace("count: 10", "count: 42")
    )


def many_s(n: int) -> str:
    code, rest = AXPY.split("\t.amdgpu_metadata\n")
    opening, entry = rest.split("...")[0].split("amdhsa.kernels:\n")

    def copies(text: str) -> str:
        return "".join(text.replace("axpy", f"k{k}").replace("Ldone", f"L{k}") for k in range(n))

    metadata = f"{opening}amdhsa.kernels:\n{copies(entry)}...\n"
    return f"{copies(code)}\t.amdgpu_metadata\n{metadata}\t.end_amdgpu_metadata\n"
