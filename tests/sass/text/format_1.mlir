module attributes {sass.format = 1} {
  "sass.func"() <{sym_name = "kernel", arch = "sm_90"}> ({
  ^bb0:
    "sass.label"() {name = "L_0", at = 0x0} : () -> ()
    %R0_0 = "sass.S2R_0x919"() {at = 0x0, operands = "R0, SR_TID.X", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000000007919, 0x000fde0000002100>} : () -> !sass.reg
    %R2_10, %R3_10 = "sass.LDC_0xb82.64"() {at = 0x10, operands = "R2, c[0x0][0x210]", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x00008400ff027b82, 0x000fde0000000a00>} : () -> (!sass.reg, !sass.reg)
    %UR4_20, %UR5_20 = "sass.ULDC_0xab9.64"() {at = 0x20, operands = "UR4, c[0x0][0x208]", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000820000047ab9, 0x000fde0000000a00>} : () -> (!sass.ureg, !sass.ureg)
    %R2_30, %R3_30 = "sass.IMAD_0x825.WIDE"(%R0_0, %R2_10, %R3_10) {at = 0x30, operands = "R2, R0, 0x4, R2", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000400027825, 0x000fde00078e0202>} : (!sass.reg, !sass.reg, !sass.reg) -> (!sass.reg, !sass.reg)
    %R4_40 = "sass.LDG_0x981.E"(%UR4_20, %UR5_20, %R2_30, %R3_30) {at = 0x40, operands = "R4, desc[UR4][R2.64]", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000402047981, 0x000fde000c1e1900>} : (!sass.ureg, !sass.ureg, !sass.reg, !sass.reg) -> !sass.reg
    %R5_50 = "sass.MOV_0x802"() {at = 0x50, operands = "R5, 0x40000000", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x4000000000057802, 0x000fde0000000f00>} : () -> !sass.reg
    %P0_60 = "sass.ISETP_0x80c.GE.AND"(%R0_0) {at = 0x60, operands = "P0, PT, R0, 0x10, PT", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x000000100000780c, 0x000fde0003f06270>} : (!sass.reg) -> !sass.pred
    "sass.BSSY_0x945"() {at = 0x70, operands = "B0, L_e0", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000006000007945, 0x000fde0003800000>} : () -> ()
    %taken_bb0 = "sass.BRA_0x947"(%P0_60) {at = 0x80, guard = "P0", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000000100947, 0x000fde0003800000>} : (!sass.pred) -> i1
    cf.cond_br %taken_bb0, ^bb3(%R4_40 : !sass.reg), ^bb1
  ^bb1:
    %R4_90 = "sass.FADD_0x221"(%R4_40, %R5_50) {at = 0x90, operands = "R4, R4, R5", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000504047221, 0x000fde0000000000>} : (!sass.reg, !sass.reg) -> !sass.reg
    %R8_a0 = "sass.MOV_0x802"() {at = 0xa0, operands = "R8, L_c0", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x000000c000087802, 0x000fde0000000f00>} : () -> !sass.reg
    %R4_b0, %R9_b0 = "sass.CALL_0x944.REL.NOINC"(%R4_90, %R8_a0) {at = 0xb0, operands = "L_110", sched = #sass.sched<stall=15, yield=0>, reads = "R4, R8", writes = "R4, R9", raw = #sass.raw<0x0000000000147944, 0x000fde0003c00000>} : (!sass.reg, !sass.reg) -> (!sass.reg, !sass.reg)
    cf.br ^bb2
  ^bb2:
    "sass.label"() {name = "L_c0", at = 0xc0} : () -> ()
    "sass.NOP_0x918"() {at = 0xc0, operands = "", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000000007918, 0x000fde0000000000>} : () -> ()
    cf.br ^bb3(%R4_b0 : !sass.reg)
  ^bb3(%R4_in3: !sass.reg):
    "sass.BSYNC_0x941"() {at = 0xd0, operands = "B0", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000000007941, 0x000fde0003800000>} : () -> ()
    cf.br ^bb4
  ^bb4:
    "sass.label"() {name = "L_e0", at = 0xe0} : () -> ()
    %R4_e0 = "sass.FMUL_0x220"(%P0_60, %R4_in3, %R5_50, %R4_in3) {at = 0xe0, guard = "!P0", operands = "R4, R4, R5", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000504048220, 0x000fde0000400000>} : (!sass.pred, !sass.reg, !sass.reg, !sass.reg) -> !sass.reg
    "sass.STG_0x986.E"(%UR4_20, %UR5_20, %R2_30, %R3_30, %R4_e0) {at = 0xf0, operands = "desc[UR4][R2.64], R4", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000402007986, 0x000fde000c101904>} : (!sass.ureg, !sass.ureg, !sass.reg, !sass.reg, !sass.reg) -> ()
    "sass.EXIT_0x94d"() {at = 0x100, sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x000000000000794d, 0x000fde0003800000>} : () -> ()
    "sass.exit"() : () -> ()
  ^bb5(%R4_in5: !sass.reg, %R8_in5: !sass.reg):
    "sass.label"() {name = "L_110", at = 0x110, subroutine = "", inputs = "R4, R8"} : () -> ()
    %R4_110 = "sass.FMUL_0x220"(%R4_in5, %R4_in5) {at = 0x110, operands = "R4, R4, R4", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000404047220, 0x000fde0000400000>} : (!sass.reg, !sass.reg) -> !sass.reg
    %R9_120 = "sass.MOV_0x802"() {at = 0x120, operands = "R9, 0x0", sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0x0000000000097802, 0x000fde0000000f00>} : () -> !sass.reg
    "sass.RET_0x950.REL.NODEC"(%R8_in5, %R9_120, %R4_110) {at = 0x130, operands = "R8, L_0", sched = #sass.sched<stall=15, yield=0>, reads = "R4", raw = #sass.raw<0xfffffffc08b07950, 0x000fde0003c3ffff>} : (!sass.reg, !sass.reg, !sass.reg) -> ()
    "sass.exit"() : () -> ()
  ^bb6:
    "sass.BRA_0x947"() {at = 0x140, sched = #sass.sched<stall=15, yield=0>, raw = #sass.raw<0xfffffffc00fc7947, 0x000fde000383ffff>} : () -> ()
    cf.br ^bb6
  }) : () -> ()
}
