"""What Triton makes of the examples for each chip, read by NVIDIA's tools or our disassembler."""

import re
import shutil
import subprocess

import pytest
from example_trials import kernel_of_example
from sass_witnesses import nvdisasm
from triton_target import triton_is_installed  # noqa: F401
from witnesses import require, share

import treadle
from benchmarks.problems import EXAMPLES
from treadle.amdgpu.disassembly.sections import disassemble
from treadle.amdgpu.objects import CodeObject
from treadle.intent.providers.launching.backend import Binary, TooLarge
from treadle.intent.providers.triton.backend import Triton

pytestmark = pytest.mark.conformance

MATRIX = {
    "sm_80": "HMMA",
    "sm_90": "HGMMA",
    "sm_120": "HMMA",
    "gfx942": "v_mfma",
    "gfx1201": "v_wmma",
}
LARGE = {
    "matmul_f16": {"M": 4096, "K": 4096, "N": 4096},
    "causal_attention_f16": {"H": 32, "T": 4096, "D": 128, "E": 128},
}


def code_of(name, chip, sizes=None):
    kernel = kernel_of_example(EXAMPLES[name])
    return treadle.generate(kernel, target=f"triton:{chip}", sizes=sizes).object


def _llvm_listing(code, folder):
    require(tool := shutil.which("llvm-objdump-22"), "llvm-objdump 22")
    (path := folder / "k.hsaco").write_bytes(code)
    return subprocess.run([tool, "-d", path], capture_output=True, text=True, check=True).stdout


def listing_and_spills(code, chip, tmp_path):
    if chip.startswith("sm_"):
        return (listing := nvdisasm(code)), len(re.findall(r"\bSTL\b", listing))
    [kernel] = (code_object := CodeObject(code)).kernels.values()
    listing = disassemble(code_object) if chip != "gfx942" else _llvm_listing(code, tmp_path)
    return listing, kernel.metadata[".vgpr_spill_count"]


@pytest.mark.parametrize(
    "case", share([f"{name} {chip}" for name in EXAMPLES for chip in MATRIX], "softmax sm_120")
)
def test_an_example_compiles(case):
    assert code_of(*case.split()).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "case",
    share(
        [
            f"{name} {chip} {sizes}"
            for name in LARGE
            for chip in MATRIX
            for sizes in ("any", "large")
        ],
        "matmul_f16 gfx942 large",
        "causal_attention_f16 sm_90 large",
    ),
)
def test_f16_products_use_the_matrix_units_and_do_not_spill(case, tmp_path):
    name, chip, sizes = case.split()
    code = code_of(name, chip, LARGE[name] if sizes == "large" else None)
    listing, spills = listing_and_spills(code, chip, tmp_path)
    assert (MATRIX[chip] in listing, spills) == (True, 0)
    assert ("UTMALDG" in listing) == (sizes == "large" and chip in ("sm_90", "sm_120"))


def test_an_f32_product_is_not_tf32(monkeypatch):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32")
    listing = nvdisasm(code_of("matmul", "sm_80"))
    assert "FFMA" in listing and "HMMA" not in listing and "TF32" not in listing


def test_the_source_follows_the_code_when_tiles_must_shrink(monkeypatch):
    def compile(self, program, *_):
        if program["stages"] > 2:
            raise TooLarge("error: too large")
        source = self.source(program, *_)
        return Binary(source.encode(), "k", (), 32, spilled="BLOCK_N: tl.constexpr = 256" in source)

    monkeypatch.setattr(Triton, "compile", compile)
    monkeypatch.setattr(Triton, "identity", lambda _: "one that finds large tiles too large")
    kernel = kernel_of_example(EXAMPLES["matmul_f16"])
    stages = treadle.generate(kernel, target="triton:sm_90", sizes=LARGE["matmul_f16"])
    assert stages.source != stages.built == stages.object.decode() == stages.source
    assert "num_stages=2" in stages.source and "value = 256" not in stages.program
