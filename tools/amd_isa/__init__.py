"""Writes the tables in src/treadle/amdgpu/isa/data by questioning Debian's llvm-22.

Run `python -m amd_isa [TABLE...]` in tools/. `treadle.amdgpu.isa.tables` describes the format.
"""
