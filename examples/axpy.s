; y[i] += a * x[i] for i < n, in workgroups of 256. Try it:
;   treadle run examples/axpy.s axpy --grid 4 2.0 in:x.npy inout:y.npy 1000
	.amdgcn_target "amdgcn-amd-amdhsa--gfx1201"

; The code. A wave starts with the arguments' address in s[0:1], its workgroup's index in ttmp9, and
; each lane's place in the workgroup in v0.
	.text
	.globl axpy
	.p2align 8
	.type axpy,@function
axpy:
	s_load_b32 s2, s[0:1], 0x0              ; a
	s_load_b128 s[4:7], s[0:1], 0x8         ; x and y
	s_load_b32 s3, s[0:1], 0x18             ; n
	v_lshl_add_u32 v0, ttmp9, 8, v0         ; i
	s_wait_kmcnt 0x0
	v_cmpx_gt_u32_e32 s3, v0                ; Lanes past the end drop out.
	s_cbranch_execz .Ldone
	v_mov_b32_e32 v1, 0
	v_lshlrev_b64_e32 v[0:1], 2, v[0:1]
	v_add_co_u32 v2, vcc_lo, s4, v0
	s_wait_alu depctr_va_vcc(0)
	v_add_co_ci_u32_e64 v3, null, s5, v1, vcc_lo
	v_add_co_u32 v0, vcc_lo, s6, v0
	s_wait_alu depctr_va_vcc(0)
	v_add_co_ci_u32_e64 v1, null, s7, v1, vcc_lo
	global_load_b32 v2, v[2:3], off
	global_load_b32 v3, v[0:1], off
	s_wait_loadcnt 0x0
	v_fmac_f32_e32 v3, s2, v2
	global_store_b32 v[0:1], v3, off
.Ldone:
	s_endpgm
	.size axpy, .-axpy
	.p2alignl 7, 0xbf9f0000                 ; The GPU fetches ahead, so pad with s_code_end.
	.fill 96, 4, 0xbf9f0000

; The descriptor: how the GPU starts a wave.
	.rodata
	.p2align 6
	.amdhsa_kernel axpy
		.amdhsa_kernarg_size 28
		.amdhsa_user_sgpr_kernarg_segment_ptr 1
		.amdhsa_next_free_vgpr 4
		.amdhsa_next_free_sgpr 8
		.amdhsa_float_denorm_mode_32 3
	.end_amdhsa_kernel

; The metadata: how the host packs the arguments.
	.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: axpy
    .symbol: axpy.kd
    .args:
      - .name: a
        .type_name: float
        .value_kind: by_value
        .offset: 0
        .size: 4
      - .name: x
        .value_kind: global_buffer
        .address_space: global
        .offset: 8
        .size: 8
      - .name: y
        .value_kind: global_buffer
        .address_space: global
        .offset: 16
        .size: 8
      - .name: !str n
        .type_name: uint
        .value_kind: by_value
        .offset: 24
        .size: 4
    .kernarg_segment_size: 28
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 32
    .sgpr_count: 10
    .vgpr_count: 4
    .max_flat_workgroup_size: 256
    .reqd_workgroup_size:
      - 256
      - 1
      - 1
...
	.end_amdgpu_metadata
