"""What a kernel takes of its hardware, as rows of a table."""

from __future__ import annotations

from treadle.codegen.target import Target

Rows = list[tuple[str, str]]


def of_processor(target: Target) -> Rows:
    return [("Processor", f"{target.cpu}, {target.registers} vectors of {target.vector_bits} bits")]


def of_code_object(data: bytes, shared: int = 0) -> Rows:
    """For an HSACO of one kernel, which is launched with `shared` more bytes of LDS."""
    from treadle.amdgpu.inspection import describe
    from treadle.amdgpu.objects import CodeObject

    code_object = CodeObject(data)
    (kernel,) = code_object.kernels.values()
    facts = describe(code_object, kernel, shared=shared)
    registers, occupancy = facts["registers"], facts["occupancy"]
    limit = f", limited by {occupancy['limited_by']}" if occupancy["limited_by"] else ""
    return [
        ("Registers", f"{registers['vgprs']} VGPRs and {registers['sgprs']} SGPRs"),
        ("Spills", f"{registers['vgprs_spilled']} VGPRs and {registers['sgprs_spilled']} SGPRs"),
        ("Workgroup", f"{occupancy['block']} work-items, {occupancy['lds']:,} bytes of LDS"),
        ("Occupancy", f"{occupancy['waves_per_simd']} of {occupancy['most']} waves a SIMD{limit}"),
        ("Code", f"{len(kernel.code):,} bytes"),
    ]
