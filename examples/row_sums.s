; Sums each row of a matrix of 128 i32 columns and up to 4 GiB, one wave to a row. Try it:
;   treadle run examples/row_sums.s row_sums --grid 8 in:rows.npy out:sums.npy:i32:8
	.amdgcn_target "amdgcn-amd-amdhsa--gfx1201"

	.set ROW_BYTES, 128 * 4
	.set address, 0                         ; Names for the vector registers.
	.set sum, 1
	.set other, 2

	.macro add_to total, first, count
		.set .Lnext, \first
		.rept \count
			v_add_nc_u32_e32 v[\total], v[\total], v[.Lnext]
			.set .Lnext, .Lnext + 1
		.endr
	.endm

	.text
	.globl row_sums
	.p2align 8
	.type row_sums,@function
row_sums:
	s_load_b128 s[4:7], s[0:1], 0x0
	s_mul_i32 s2, ttmp9, ROW_BYTES
	v_lshl_add_u32 v[address], v0, 4, s2
	s_wait_kmcnt 0x0
	global_load_b128 v[sum:sum + 3], v[address], s[4:5]
	s_wait_loadcnt 0x0
	add_to sum, other, 3

	; Each lane adds its partner's sum: within 16 lanes by DPP, then across the two halves.
	.irp reach, 1, 2, 4, 8
		v_add_nc_u32_dpp v[sum], v[sum], v[sum] row_xmask:\reach
	.endr
	v_permlanex16_b32 v[other], v[sum], 0, 0
	add_to sum, other, 1

	s_mov_b32 exec_lo, 1
	v_lshlrev_b32_e64 v[address], 2, ttmp9
	global_store_b32 v[address], v[sum], s[6:7]
	s_endpgm
	.size row_sums, .-row_sums
	.p2alignl 7, 0xbf9f0000
	.fill 96, 4, 0xbf9f0000

	.rodata
	.p2align 6
	.amdhsa_kernel row_sums
		.amdhsa_kernarg_size 16
		.amdhsa_user_sgpr_kernarg_segment_ptr 1
		.amdhsa_next_free_vgpr .amdgcn.next_free_vgpr
		.amdhsa_next_free_sgpr .amdgcn.next_free_sgpr
	.end_amdhsa_kernel

	.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: row_sums
    .symbol: row_sums.kd
    .args:
      - {.name: rows, .value_kind: global_buffer, .address_space: global, .offset: 0, .size: 8}
      - {.name: sums, .value_kind: global_buffer, .address_space: global, .offset: 8, .size: 8}
    .kernarg_segment_size: 16
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 32
    .sgpr_count: 8
    .vgpr_count: 5
    .max_flat_workgroup_size: 32
    .reqd_workgroup_size: [32, 1, 1]
...
	.end_amdgpu_metadata
