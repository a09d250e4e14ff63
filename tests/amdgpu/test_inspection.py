import re
import subprocess

import pytest
from amd_texts import built, edited
from amd_witnesses import tool

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.inspection import describe
from treadle.amdgpu.objects import CodeObject


@pytest.mark.parametrize(
    ("vgprs", "shared", "waves", "cause"),
    [(96, 0, 16, None), (97, 0, 12, "vgprs"), (256, 0, 5, "vgprs"), (4, 40000, 6, "lds")],
)
def test_occupancy(vgprs, shared, waves, cause):
    code = built(edited("next_free_vgpr 4", f"next_free_vgpr {vgprs}"))
    found = describe(code, code.kernels["axpy"], shared=shared)["occupancy"]
    assert (found["waves_per_simd"], found["limited_by"]) == (waves, cause)


@pytest.mark.conformance
@pytest.mark.parametrize(
    "flags", [*(f"-mcpu={chip}" for chip in CHIPS), "-mcpu=gfx1201 -mwavefrontsize64 -mcumode"]
)
def test_occupancy_is_clangs(flags, tmp_path):
    shapes = [(v, lds, n) for v in (9, 70, 100, 127) for lds in (4, 9000, 40000) for n in (64, 192)]
    (tmp_path / "k.cl").write_text(
        "".join(
            f"kernel __attribute__((reqd_work_group_size({n}, 1, 1))) void k{at}(int i) {{"
            f'local volatile char t[{lds}]; t[i] = 1; __asm volatile("" ::: "v{v}"); }}\n'
            for at, (v, lds, n) in enumerate(shapes)
        )
    )
    command = [tool("clang"), "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-O1", *flags.split()]
    subprocess.run([*command, "-w", "-S", "k.cl"], cwd=tmp_path, check=True)
    subprocess.run([*command, "-w", "k.s", "-o", "k.hsaco"], cwd=tmp_path, check=True)
    wanted = re.findall(r"; Occupancy: (\d+)", (tmp_path / "k.s").read_text())
    code = CodeObject((tmp_path / "k.hsaco").read_bytes())
    found = [describe(code, k)["occupancy"]["waves_per_simd"] for k in code.kernels.values()]
    assert found == [int(waves) for waves in wanted] and len(found) == len(shapes)
