"""The reader against cuobjdump, and occupancy against NVIDIA's own calculator."""

import re
import subprocess
from itertools import product
from shutil import which

import pytest
from cubins import Function, cubin
from sass_witnesses import bitsandbytes, compiled, cuobjdump, tool
from witnesses import require

from treadle.sass.containers import Cubin, open_code
from treadle.sass.containers.chips import number_of
from treadle.sass.containers.inspection import MULTIPROCESSORS, occupancy

pytestmark = pytest.mark.conformance


def assert_resources_agree(cubin):
    wanted = {}
    for name, line in re.findall(r"Function (\S+):\n(.*)", cuobjdump(cubin.data, "-res-usage")):
        fields = dict(field.split(":") for field in line.split())
        wanted[name] = {k: int(v) for k, v in fields.items() if k[:3] not in ("TEX", "SUR", "SAM")}
    found = {
        k.name: {
            "REG": k.registers,
            "STACK": k.stack_size or 0,
            "SHARED": k.shared_size,
            "LOCAL": k.local_size,
        }
        | {f"CONSTANT[{bank}]": size for bank, size in k.constant_sizes.items()}
        for k in cubin.kernels
        if k.is_entry  # From sm_90, cuobjdump gives every device function 0 registers.
    }
    assert len(cubin.kernels) == len(wanted)
    assert found == {name: wanted[name] for name in found} and found


@pytest.mark.parametrize(
    ("build", "chip", "abi"),
    [
        ("cuda118", "sm_80", 7),
        ("cuda128", "sm_90", 7),
        ("cuda128", "sm_100", 8),
        ("cuda130", "sm_120", 8),
    ],
)
def test_the_resources_of_a_library(build, chip, abi):
    file = open_code(bitsandbytes(build))
    cubin = file.cubin(file.select(chip).modules[0])
    assert (cubin.abi, Cubin(cubin.data).chip) == (abi, chip)
    assert_resources_agree(cubin)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a", "sm_120"])
def test_the_facts_of_our_own_kernels(chip):
    cubin = Cubin(compiled("control", chip).read_bytes())
    assert cubin.chip == chip
    assert_resources_agree(cubin)
    saxpy, choose = cubin.kernel("saxpy"), cubin.kernel("choose")
    start = saxpy.parameter_range.start
    assert [(at - start, size) for at, size in saxpy.parameters] == [
        (0, 4),
        (4, 4),
        (8, 8),
        (16, 8),
    ]
    assert (
        sorted(table.branch for table in choose.jump_tables) == sorted(choose.branch_targets) != []
    )
    assert (cubin.kernel("reduce").max_threads, cubin.kernel("reduce").barriers) == (256, 1)
    assert len(cubin.kernel("calls").subroutines) == 2


def test_objects_archives_and_programs(tmp_path):
    require(which("ar") and which("g++"), "binutils and g++")
    flags = [
        "-gencode=arch=compute_100f,code=sm_100f",
        "-Xfatbin=--compress-all",
        "-Xcompiler=-fPIC",
    ]
    object = compiled("control", "sm_80", *flags, suffix="o")
    subprocess.run(["ar", "rcs", tmp_path / "lib.a", object], check=True)
    subprocess.run(["g++", "-shared", "-o", tmp_path / "lib.so", object], check=True)
    for path in (object, tmp_path / "lib.a", tmp_path / "lib.so"):
        kernels = list(open_code(path).select(globs=["saxpy"]).kernels())
        assert sorted(kernel.chip for kernel in kernels) == ["sm_100f", "sm_80"]


CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp chip;
  cudaOccFuncAttributes kernel;
  int number, warps, kib, block, shared;
  while (scanf("%d%d%d%d%d%d", &number, &warps, &kib, &kernel.numRegs, &block, &shared) == 6) {
    chip.computeMajor = number / 10, chip.computeMinor = number % 10;
    chip.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024, chip.warpSize = 32, chip.numSms = 1;
    chip.maxThreadsPerMultiprocessor = warps * 32;
    chip.regsPerBlock = chip.regsPerMultiprocessor = 65536;
    chip.reservedSharedMemPerBlock = number >= 80 ? 1024 : 0;
    chip.sharedMemPerBlock = 49152, chip.sharedMemPerMultiprocessor = kib * 1024;
    chip.sharedMemPerBlockOptin = kib * 1024 - chip.reservedSharedMemPerBlock;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
    cudaOccDeviceState state;
    cudaOccResult result = {};
    cudaOccMaxActiveBlocksPerMultiprocessor(&result, &chip, &kernel, &state, block, shared);
    printf("%d\\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_occupancy(tmp_path):
    require(which("g++"), "g++")
    build = [
        "g++",
        "-xc++",
        "-",
        "-I",
        tool("nvcc").parents[1] / "include",
        "-o",
        tmp_path / "occupancy",
    ]
    subprocess.run(build, input=CALCULATOR, text=True, check=True)
    questions, ours = "", []
    for number, registers in product(MULTIPROCESSORS, (10, 41, 96, 168, 255)):
        [kernel] = Cubin(cubin({"k": Function(bytes(16), registers)}, f"sm_{number}")).kernels
        most = MULTIPROCESSORS[number_of(kernel.chip)]
        for block, shared in product((32, 100, 384, 1024), (0, 5000, 33000, 90000)):
            questions += f"{number} {most.warps} {most.shared_kib} {registers} {block} {shared}\n"
            ours.append(occupancy(kernel, block, shared)["blocks"])
    theirs = subprocess.check_output([tmp_path / "occupancy"], input=questions, text=True)
    assert ours == list(map(int, theirs.split()))
