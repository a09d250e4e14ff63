import numpy as np
import pytest
from emulation import FIRST_LINE, run
from probes import in_process

from treadle.support.errors import KernelError


def test_a_wave_that_has_ended_has_reached_the_barrier():
    body = """
        v_lshlrev_b32 v1, 2, v0
        ds_store_b32 v1, v0
        v_cmp_gt_u32 vcc_lo, 32, v0
        s_cbranch_vccz 1f
        s_barrier_signal -1
        s_barrier_wait -1
        ds_load_b32 v2, v1 offset:256
        s_wait_dscnt 0
        global_store_b32 v1, v2, s[6:7]
        1:
    """
    assert run(body, None, np.zeros(32, "u4"), block=96).tolist() == list(range(64, 96))


def test_a_wave_may_spin_until_another_writes():
    body = """
        v_mov_b32 v1, 0
        v_cmp_gt_u32 vcc_lo, 32, v0
        s_cbranch_vccnz 1f
        ds_store_b32 v1, v0
        s_endpgm
        1: ds_load_b32 v2, v1
        s_wait_dscnt 0
        v_cmp_eq_u32 vcc_lo, 0, v2
        s_cbranch_vccnz 1b
        global_store_b32 v1, v2, s[6:7]
    """
    assert run(body, None, np.zeros(1, "u4"), block=64) == 63


def test_a_wave_that_never_ends_is_stopped():
    with pytest.raises(KernelError, match=rf"k.s:{FIRST_LINE}:.*after 100000 instructions"):
        run("1: s_branch 1b", max_steps=100_000)


def test_ctrl_c_stops_a_wave_that_never_ends(monkeypatch):
    script = """
import signal, threading, time
from emulation import run
signal.signal(signal.SIGINT, signal.default_int_handler)
def running():
    return any(x.name == "treadle emulator" and x.is_alive() for x in threading.enumerate())
def interrupt():
    while not running():
        time.sleep(0.01)
    time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
try:
    run("1: s_branch 1b", grid=1000, max_steps=2**62)
except KeyboardInterrupt:
    print("stopped", running())
"""
    assert in_process(script, 2, monkeypatch) == "stopped False"


def test_a_trace_shows_what_one_wave_writes(capsys):
    body = "v_cmpx_gt_u32 34, v0\n v_cvt_f32_u32 v1, v0\n s_add_u32 s8, ttmp9, 1\n s_trap 2"
    body = "s_cmp_eq_u32 ttmp9, 0\n s_cbranch_scc1 1f\n" + body.replace("s_trap 2", "1:")
    run(body, grid=2, block=64, trace=(1, 1))
    lines = [line.split("  ", 1)[1].strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[-8:] == [
        "exec=ffffffff  v_cmpx_gt_u32_e32 34, v0",
        "exec_lo = 0x3",
        "exec=00000003  v_cvt_f32_u32_e32 v1, v0",
        "v1 = 0x42000000(32.0) 0x42040000(33.0)" + " -" * 30,
        "exec=00000003  s_add_co_u32 s8, ttmp9, 1",
        "s8 = 0x2",
        "scc = 0x0",
        "exec=00000003  s_endpgm",
    ]
    run(body, grid=2, block=64, trace=(1, 1), lane=1)
    assert "    v1 = 0x42040000(33.0)\n" in capsys.readouterr().out


LOADS = "global_load_b32 v1, v3, s[4:5]; global_load_b32 v2, v3, s[4:5];"


@pytest.mark.parametrize(
    ("chip", "text", "problem"),
    [
        ("gfx1201", LOADS + "s_wait_loadcnt 1; v_mov_b32 v4, v1", None),
        (
            "gfx1201",
            LOADS + "s_wait_loadcnt 1; v_mov_b32 v4, v2",
            "reads v2 .*`s_wait_loadcnt 0x0`",
        ),
        ("gfx1201", LOADS + "s_wait_dscnt 0; v_mov_b32 v1, 0", "overwrites v1 .*loadcnt 0x1"),
        ("gfx1201", LOADS + "global_load_b32 v1, v3, s[4:5]", None),
        ("gfx1201", LOADS + "s_cbranch_scc1 1f; s_wait_loadcnt 0; 1: v_not_b32 v4, v2", "reads v2"),
        ("gfx1201", "1: v_not_b32 v4, v1; ds_load_b32 v1, v3; s_cbranch_scc1 1b", "s_wait_dscnt"),
        ("gfx1201", "flat_load_b32 v1, v[2:3]; s_wait_loadcnt 0; v_not_b32 v4, v1", "s_wait_dscnt"),
        ("gfx1100", LOADS + "s_waitcnt vmcnt(1); v_mov_b32 v4, v2", r"`s_waitcnt vmcnt\(0\)`"),
        (
            "gfx1100",
            "s_load_b32 s8, s[4:5]; ds_load_b32 v1, v3; s_waitcnt lgkmcnt(1); s_not_b32 s9, s8",
            r"reads s8 .*lgkmcnt\(0\)",
        ),
    ],
)
def test_waits(chip, text, problem):
    arguments = text.replace(";", "\n"), np.zeros(1, "u4")
    if problem is None:
        run(*arguments, chip=chip)
        return
    with pytest.raises(KernelError, match=problem) as caught:
        run(*arguments, chip=chip)
    assert "is loaded by" in str(caught.value)
