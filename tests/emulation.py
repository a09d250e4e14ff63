"""Small kernels for the emulator, from a body of assembly text."""

import numpy as np

from treadle.amdgpu.assembler import assemble
from treadle.amdgpu.emulator import Emulator
from treadle.amdgpu.launching import launch
from treadle.amdgpu.objects import CodeObject
from treadle.support.source import Source

_FILE = """\
.amdgcn_target "amdgcn-amd-amdhsa--{chip}"
.text
.globl k
.p2align 8
.type k,@function
k: s_load_b128 s[4:7], s[0:1], 0
s_waitcnt 0
{body}
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_kernarg_size 16
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_next_free_vgpr 64
.amdhsa_next_free_sgpr 32
.amdhsa_wavefront_size32 {narrow}
.amdhsa_group_segment_fixed_size 1024
.amdhsa_private_segment_fixed_size 64
.amdhsa_enable_private_segment 1
.amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: k
    .symbol: k.kd
    .args:
      - {{.name: given, .value_kind: global_buffer, .offset: 0, .size: 8}}
      - {{.name: found, .value_kind: global_buffer, .offset: 8, .size: 8}}
    .kernarg_segment_size: 16
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 1024
    .private_segment_fixed_size: 64
    .wavefront_size: {lanes}
    .sgpr_count: 34
    .vgpr_count: 64
    .max_flat_workgroup_size: 1024
.end_amdgpu_metadata
"""
FIRST_LINE = 8


def run(body, given=None, found=None, chip="gfx1201", lanes=32, grid=1, block=None, **options):
    """s[4:5] and s[6:7] hold the addresses of `given` and `found`."""
    text = _FILE.format(body=body, chip=chip, lanes=lanes, narrow=int(lanes == 32))
    assembly = assemble(Source("k.s", text))
    code = CodeObject(assembly.data)
    emulator = Emulator(assembly.spans(), **options)
    launch(emulator, code, code.kernels["k"], [given, found], grid, block or lanes)
    return found


def evaluate(steps, inputs, **options):
    """Each step is text, and the VGPRs to keep after it. v1 and up start as the rows of `inputs`.

    Gives an array of words for each step, with a row for each of its registers.
    """
    inputs = np.ascontiguousarray(inputs).view("u4")
    count, lines, kept = inputs.shape[1], ["v_lshlrev_b32 v63, 2, v0"], 0
    for at in range(len(inputs)):
        lines.append(f"v_add_nc_u32 v62, {4 * count * at}, v63")
        lines.append(f"global_load_b32 v{at + 1}, v62, s[4:5]")
    lines.append("s_waitcnt 0")
    for text, registers in steps:
        lines += text.split(";")
        for register in registers:
            lines.append(f"global_store_b32 v63, v{register}, s[6:7]")
            lines += [f"s_add_u32 s6, s6, {4 * count}"]
            kept += 1
    found = run("\n".join(lines), inputs, np.zeros((kept, count), "u4"), block=count, **options)
    return np.split(found, np.cumsum([len(registers) for _, registers in steps])[:-1])
