"""Compilers' assembly gives the compilers' own code objects, and AMD's tools accept ours."""

import json
import re
import subprocess
import sys
from pathlib import Path
from shutil import which

import amd_kernels
import numpy as np
import pytest
from amd_builds import clang_assemble, compiled, kept
from amd_texts import EXAMPLES, built, essence, origins
from amd_witnesses import tool
from witnesses import require

from treadle.amdgpu.disassembly import disassemble
from treadle.amdgpu.objects import CodeObject

pytestmark = pytest.mark.conformance
TARGETS = [("gfx1201", 32), ("gfx1100", 32), ("gfx1201", 64), ("gfx1100", 64)]


def files(chip, wave_size):
    builds = [amd_kernels.build(name, chip, wave_size) for name in amd_kernels.names(wave_size)]
    return {build.assembly: CodeObject(build.code_object.read_bytes()) for build in builds}


@pytest.mark.parametrize(("chip", "wave_size"), [*TARGETS, ("gfx11-generic", 32)])
def test_compilers_assembly_gives_their_bytes(chip, wave_size):
    if chip.endswith("generic"):
        folder = compiled("kernels.hip", chip)
        pairs = {folder / "kernels.s": CodeObject((folder / "kernels.hsaco").read_bytes())}
    else:
        pairs = files(chip, wave_size)
    for path, theirs in pairs.items():
        text = origins(theirs) + path.read_text()
        ours, wanted = essence(built(text)), essence(theirs)
        if path.stem != "kernels":
            assert_same_code(ours.pop(".text")[1], wanted.pop(".text")[1])
        assert ours == wanted, path
        assert built(re.sub(r"(?m)^[ \t]+", "", text)).metadata == theirs.metadata


def assert_same_code(ours, tritons):
    """Triton's LLVM, later than 22, puts the constant 0 (0x80) in a VOP3's unused source fields."""
    ours, tritons = np.frombuffer(ours, "u4"), np.frombuffer(tritons, "u4")
    follows_vop3 = np.roll(ours, 1) >> 26 == 0b110101
    for shift in (0, 9, 18):
        is_unused = follows_vop3 & (ours >> shift & 511 == 0) & (tritons >> shift & 511 == 0x80)
        tritons = np.where(is_unused, tritons ^ 0x80 << shift, tritons)
    np.testing.assert_array_equal(ours, tritons)


@pytest.mark.parametrize("chip", ["gfx1201", "gfx1100"])
def test_tritons_assembly_gives_clangs_bytes(chip, tmp_path):
    paths = [path for path in files(chip, 32) if path.stem != "kernels"]
    # LLVM 22 knows neither Triton's target id nor instprefsize, nor one VOPD pair of this softmax.
    for path in (path for path in paths if (path.stem, chip) != ("softmax", "gfx1201")):
        text = re.sub(r"amdgpu[\d.]+-amd-amdhsa-unknown", "amdgcn-amd-amdhsa-", path.read_text())
        (source := tmp_path / "k.s").write_text(text := re.sub(r"instprefsize\(.*?\)", "1", text))
        flags = "-Xclangas", "-target-feature", "-Xclangas", "+real-true16"
        theirs = CodeObject(clang_assemble(source, tmp_path / "k.hsaco", chip, *flags).read_bytes())
        assert essence(built(origins(theirs) + text)) == essence(theirs), path


@pytest.mark.parametrize(("chip", "wave_size"), TARGETS)
def test_their_code_objects_survive_disassembly(chip, wave_size):
    for path, theirs in files(chip, wave_size).items():
        assert essence(built(text := disassemble(theirs))) == essence(theirs), path
        assert not re.search(r"\.long .*; v_", text), path


@pytest.mark.parametrize("name", ["axpy.s", "row_sums.s"])
def test_clang_assembles_the_examples_and_our_disassembly(name, tmp_path):
    text = (EXAMPLES / name).read_text()
    for variant in (text, disassemble(built(text))):
        (tmp_path / "k.s").write_text(variant)
        output = clang_assemble(tmp_path / "k.s", tmp_path / "k.hsaco", "gfx1201")
        theirs = CodeObject(output.read_bytes())
        assert essence(built(text + origins(theirs))) == essence(theirs)


def test_llvm_and_comgr_find_every_kernel(tmp_path):
    wanted = {}
    for path, theirs in files("gfx1201", 32).items():
        ours = tmp_path / f"{len(wanted)}.hsaco"
        ours.write_bytes(built(path.read_text()).data)
        wanted[str(ours)] = ["amdgcn-amd-amdhsa--gfx1201", *theirs.kernels]
        read = subprocess.run([tool("llvm-readelf"), "--all", ours], capture_output=True, text=True)
        assert (read.returncode, read.stderr) == (0, "")
        for name in theirs.kernels:
            assert re.search(rf"64 OBJECT +GLOBAL .* {name}\.kd\n", read.stdout)
            assert re.search(rf"\.symbol: +{name}\.kd\n", read.stdout)
    assert sum(len(names) - 1 for names in wanted.values()) >= 40
    library = kept("rocm-comgr-6.3.3", _install_comgr) / "env/lib/libamd_comgr.so"
    script = Path(amd_kernels.__file__).with_name("amd_comgr.py")
    command = [sys.executable, script, library, *wanted]
    assert json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) == wanted


def _install_comgr(folder):
    require(which("micromamba"), "micromamba, to install conda-forge's rocm-comgr")
    flags = ["--yes", "--quiet", "--prefix", folder / "env", "--channel", "conda-forge"]
    done = subprocess.run(["micromamba", "create", *flags, "rocm-comgr=6.3.3"], capture_output=True)
    require(done.returncode == 0, f"conda-forge's rocm-comgr: {done.stderr.decode()}")
