"""Rewrites beside what ptxas makes of a matching source, and on a real library."""

import re
from collections import Counter

import pytest
from sass_passes import applying, lines_of
from sass_witnesses import bitsandbytes, compiled, cuobjdump, instructions, nvdisasm
from witnesses import share

from treadle.sass.check import Rejected
from treadle.sass.containers import Cubin, open_code
from treadle.sass.lifting import lift
from treadle.sass.lowering import lower
from treadle.sass.passes import apply_to_cubin, load_config, replace_kernels
from treadle.sass.passes.banks import shift_bank
from treadle.sass.passes.plugins import LOCAL

pytestmark = pytest.mark.conformance
CHIPS = share(("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"), "sm_80", "sm_90")
SUMS = ("plus", "minus", "from", "sizes", "literal", "clamped", "doubles")


def cubin(source, chip, *flags):
    return Cubin(compiled(source, chip, *flags).read_bytes())


def arithmetic(data, name):
    """The kernel's float arithmetic, with each register named by the offset it was loaded from."""
    loaded, found = {}, []
    for line in lines_of(data, name):
        if load := re.match(r"LDG\S* (R\d+), .*?(\+0x\w+)?\]$", line):
            loaded[load[1]] = f"x{load[2] or ''}"
        elif re.match("[FD](FMA|MUL|ADD)", line):
            head, sources = re.match(r"(\S+) R\d+, (.*)", line).groups()
            found.append(f"{head} " + re.sub(r"R\d+", lambda r: loaded[r[0]], sources))
    return found


@pytest.mark.parametrize("chip", CHIPS)
def test_rewrites_are_what_ptxas_makes(chip):
    wanted = cubin("rewrites", chip)
    unfused = cubin("rewrites", chip, "-fmad=false", "-ftz=true")
    patched, _ = apply_to_cubin(unfused, applying("fma-fuse", "ffma-deftz"), SUMS.__contains__)
    assert instructions(nvdisasm(patched)).keys() >= {*SUMS}
    for name in SUMS:
        assert arithmetic(patched, name) == arithmetic(wanted.data, name) != []


@pytest.mark.parametrize("chip", CHIPS)
def test_a_shift_is_what_ptxas_makes(chip):
    built = cubin("rewrites", chip)
    near = lift(built.kernel("near"))
    assert shift_bank(near, near.parameters.start, 64) >= 4
    assert lower(near).code == built.kernel("far").code
    assert near.parameters.stop == built.kernel("far").parameter_range.stop
    with pytest.raises(Rejected, match="takes the address of the parameters"):
        shift_bank(lift(built.kernel("address")), near.parameters.start, 64)


@pytest.mark.parametrize("chip", CHIPS)
def test_a_kernel_fits_its_own_slot(chip):
    built = cubin("control", chip)
    same = replace_kernels(built, {each.name: lift(each) for each in built.kernels})
    assert all(
        lines_of(same, each.name) == lines_of(built.data, each.name) for each in built.kernels
    )
    rewrites = cubin("rewrites", chip)
    listing = instructions(
        nvdisasm(replace_kernels(rewrites, {"plus": lift(rewrites.kernel("doubles"))}))
    )
    assert any("DFMA" in line for line in listing["plus"].values())


@pytest.mark.parametrize("chip", share(("sm_80", "sm_90", "sm_100", "sm_120"), "sm_90"))
def test_a_real_cubin(chip):
    selection = open_code(bitsandbytes()).select(chip)
    built = max(map(selection.file.cubin, selection.modules), key=lambda each: len(each.kernels))
    names = {each.name for each in built.kernels[::16]}
    assert (
        apply_to_cubin(built, load_config(None), set(sorted(names)[:4]).__contains__)[0]
        == built.data
    )
    patched, outcomes = apply_to_cubin(built, applying(*LOCAL, "reallocate"), names.__contains__)
    assert [each.problem for each in outcomes if each.problem] == []
    fired = Counter(f.name for each in outcomes for f in each.findings if f.sites)
    assert {"ffma-deftz", "reallocate"} <= set(fired)
    changed = {each.name for each in outcomes if each.is_changed}
    for old, new in zip(built.kernels, Cubin(patched).kernels, strict=True):
        assert ((old.code, old.registers) != (new.code, new.registers)) == (old.name in changed)
    one = Cubin(patched).kernel(min(changed))
    assert len(instructions(nvdisasm(patched, "-fun", one.symbol))[one.name]) == len(one.code) // 16
    assert f"REG:{one.registers} " in cuobjdump(patched, "-res-usage")
