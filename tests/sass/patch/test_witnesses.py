"""NVIDIA's tools read patched cubins and fatbins, and find everything where it should be."""

import random
import re

import pytest
from cubins import NOP, mutated, with_nops
from sass_witnesses import (
    bitsandbytes,
    compiled,
    cuobjdump,
    instructions,
    nvdisasm,
    run_tool,
    triton_compiled,
)

from treadle import Error
from treadle.sass.containers import Cubin, open_code
from treadle.sass.patch import Refused, Rewrite, patch_cubin, replace_cubins

pytestmark = pytest.mark.conformance
SHIFT = 0x80


def grown(cubin, names=None):
    """Every kernel with NOPs after its first instruction, which leaves its branches right."""
    kernels = [k for k in cubin.kernels if (k.name in names if names else k.name != "pointers")]
    return patch_cubin(cubin, {kernel.name: Rewrite(**with_nops(kernel)) for kernel in kernels})


def shape(listing):
    """The listing's code and source lines, without NOPs, addresses or labels' numbers."""
    code = listing[listing.index("//--------------------- .text.") :]
    lines = [
        line.strip() for line in re.sub(r"/\*[0-9a-f]+\*/|\.L_(x_)?\d+", "", code).splitlines()
    ]
    lines = [line for line in lines if line.endswith(";") or line.startswith(("//##", "$"))]
    # These hold an address relative to the kernel's start, or to a relocation.
    return [line for line in lines if not re.search(r"NOP|RET|BRX|32@", line)]


def named(listing):
    """The instruction at each label that the listing's `.nv.info` sections name."""
    following = dict(
        re.findall(r"^(\.L_x_\d+):\n(?:.*:\n)*\s*/\*\w+\*/\s+(?:@\S+ )?(\w+)", listing, re.M)
    )
    return [following.get(label) for label in re.findall(r"\.word\s+(\.L_x_\d+)@srel", listing)]


def frames(file):
    """Where each of `.debug_frame`'s rules starts to hold, by function."""
    text = cuobjdump(file, "-elf").partition("decodeDebugFrame")[2]
    found = []
    for entry in text.split("Debug Frame Description Entry")[1:]:
        size = int(re.search(r"address_range:\s+(\w+)", entry)[1], 16)
        steps = [4 * int(step) for step in re.findall(r"advance_loc4 delta (-?\d+)", entry)]
        found.append((size, sum(steps) % (1 << 32)))
    return found


@pytest.mark.parametrize(
    ("chip", "flags"),
    [
        ("sm_80", ()),
        ("sm_90a", ("-lineinfo",)),
        ("sm_120", ("-lineinfo",)),
        ("sm_86", ("-rdc=true",)),
        ("sm_90", ("-rdc=true",)),
    ],
)
def test_nvdisasm_finds_the_same_things_in_code_that_grew(chip, flags, tmp_path):
    old = Cubin(compiled("control", chip, *flags).read_bytes())
    new = grown(old)
    before, after = nvdisasm(old.data, "-g"), nvdisasm(new, "-g")
    assert shape(after) == shape(before)
    assert named(after) == named(before) and "EXIT" in named(after)
    assert len(instructions(after)["choose"]) == len(instructions(before)["choose"]) + 8
    assert instructions(after)["pointers"].keys() == instructions(before)["pointers"].keys()
    assert "saxpy" in cuobjdump(new, "-sass", "-fun", "saxpy")
    shifts = {
        (b[0] - a[0], b[1] - a[1]) for a, b in zip(frames(old.data), frames(new), strict=True)
    }
    assert (SHIFT, SHIFT) in shifts and shifts <= {(0, 0), (SHIFT, 0), (SHIFT, SHIFT)}
    if "-rdc=true" in flags:
        (tmp_path / "new.cubin").write_bytes(new)
        run_tool("nvlink", f"-arch={chip}", tmp_path / "new.cubin", "-o", tmp_path / "linked.cubin")
        linked = Cubin((tmp_path / "linked.cubin").read_bytes()).kernel("choose")
        assert linked.code[16:32] == NOP
        assert {table.branch for table in linked.jump_tables} == set(linked.branch_targets)


@pytest.mark.parametrize("chip", ["sm_90a", "sm_100a"])
def test_a_triton_kernel_keeps_its_lines_and_barriers(chip):
    old = Cubin(triton_compiled("tma_matmul", chip).read_bytes())
    for flag in ("-gi", "-gp"):
        before, after = nvdisasm(old.data, flag), nvdisasm(grown(old), flag)
        assert shape(after) == shape(before) and "//##" in after
    assert named(after) == named(before) and "SYNCS" in named(after)


@pytest.mark.parametrize(
    ("build", "chip"), [("cuda118", "sm_75"), ("cuda128", "sm_90"), ("cuda130", "sm_86")]
)
def test_growing_and_shrinking_every_kernel_of_a_library_gives_its_bytes_back(build, chip):
    file = open_code(bitsandbytes(build))
    old = file.cubin(file.select(chip).modules[0])
    new, rewrites = Cubin(grown(old)), {}
    for kernel in old.kernels:
        assert new.kernel(kernel.name).code == with_nops(kernel)["code"]
        moves = {after: before for before, after in with_nops(kernel)["moves"].items()}
        rewrites[kernel.name] = Rewrite(kernel.code, moves=moves)
    assert patch_cubin(new, rewrites) == old.data


def test_an_overlay_and_a_new_register_count_are_read_back():
    old = Cubin(compiled("control", "sm_80").read_bytes())
    new = patch_cubin(old, {"calls": Rewrite(old.kernel("saxpy").code, 17, {})})
    listed = instructions(nvdisasm(new))
    assert len(listed["calls"]) == len(listed["saxpy"])
    assert re.search(r"Function calls:\s+REG:17 ", cuobjdump(new, "-res-usage"))


@pytest.mark.parametrize(
    ("flags", "name", "reason"),
    [
        ((), "pointers", "function pointers"),
        (("-G",), "saxpy", "-G"),
        (("-rdc=true",), "saxpy", "link it first"),
    ],
)
def test_what_cannot_move_is_refused(flags, name, reason):
    with pytest.raises(Refused, match=reason):
        grown(Cubin(compiled("control", "sm_100", *flags).read_bytes()), [name])


@pytest.mark.parametrize(
    ("suffix", "packing"),
    [("fatbin", "-compress=false"), ("fatbin", "--concat"), ("o", "--compress-all")],
)
def test_cuobjdump_reads_a_replaced_cubin(suffix, packing, tmp_path):
    more = [f"-gencode=arch=compute_80,code={code}" for code in ("sm_86", "sm_120", "compute_80")]
    file = open_code(
        compiled(
            "control",
            "sm_80",
            *more,
            f"-Xfatbin={packing}",
            "-Xfatbin=--compress-all",
            suffix=suffix,
        )
    )
    chosen = [module for module in file.modules if module.chip != "sm_86"]
    replaced = replace_cubins(file, {m.number: grown(file.cubin(m), ["saxpy"]) for m in chosen})
    assert [module.chip for module in replaced.rivals] == ["sm_86"]
    (path := tmp_path / f"new.{suffix}").write_bytes(replaced.data)
    text = cuobjdump(path, "-sass", "-ptx", "-fun", "saxpy")
    seconds = re.findall(r"code for (\w+).*?/\*0010\*/\s+(\w+)", text, re.S)
    assert {chip: op == "NOP" for chip, op in seconds} == {
        "sm_80": True,
        "sm_86": False,
        "sm_120": True,
    }
    assert "Fatbin ptx code" not in text


def test_damage_to_real_tables_is_a_one_line_error():
    generator, data = random.Random(3), compiled("control", "sm_120", "-lineinfo").read_bytes()
    for _ in range(400):
        try:
            assert grown(Cubin(mutated(data, generator)), ["choose", "calls"])
        except Error as error:
            assert "\n" not in str(error)
