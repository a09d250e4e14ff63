"""What tileiras makes of the examples, and what reaches a stand-in for NVIDIA's driver."""

import struct

import numpy as np
import pytest
from call_kernels import scale
from commands import run
from cuda_stand_in import StandIn
from cutile_target import require_cutile
from example_trials import kernel_of_example
from sass_witnesses import nvdisasm
from triton_target import STREAM, card_tensors
from witnesses import share

import treadle
from benchmarks.problems import EXAMPLES
from treadle.sass.containers.cubin import Cubin

pytestmark = pytest.mark.conformance

MATRIX = {"sm_90": "HGMMA", "sm_100": "UTCHMMA"}
LARGE = {
    "matmul_f16": {"M": 4096, "K": 4096, "N": 4096},
    "causal_attention_f16": {"H": 32, "T": 4096, "D": 128, "E": 128},
}
X = np.ones((5, 12), np.float32)


@pytest.fixture(autouse=True)
def cutile_is_installed():
    require_cutile()


def code_of(name, chip, sizes=None):
    kernel = kernel_of_example(EXAMPLES[name])
    return treadle.generate(kernel, target=f"cutile:{chip}", sizes=sizes).object


@pytest.mark.parametrize(
    "case", share([f"{name} {chip}" for name in EXAMPLES for chip in MATRIX], "csr_spmv sm_100")
)
def test_an_example_compiles(case):
    name, chip = case.split()
    assert Cubin(code_of(name, chip)).kernel(name).name == name


@pytest.mark.parametrize(
    "case",
    share(
        [f"{name} {chip} {x}" for name in LARGE for chip in MATRIX for x in ("any", "large")],
        "matmul_f16 sm_100 large",
        "causal_attention_f16 sm_90 large",
    ),
)
def test_f16_products_use_the_matrix_units_and_do_not_spill(case):
    name, chip, sizes = case.split()
    listing = nvdisasm(code_of(name, chip, LARGE[name] if sizes == "large" else None))
    assert MATRIX[chip] in listing and " STL" not in listing
    assert ("UTMALDG" in listing) == (sizes == "large")


def test_an_f32_product_is_not_tf32_and_flushes_nothing():
    listing = nvdisasm(code_of("matmul", "sm_90", {"M": 32, "K": 32, "N": 32}))
    assert "FFMA" in listing and not any(x in listing for x in ("HMMA", "GMMA", "TF32", "FFMA.FTZ"))


@pytest.fixture
def driver(tmp_path):
    with StandIn(tmp_path) as stand_in, card_tensors() as stand_in.tensor:
        yield stand_in


def test_a_call_is_on_the_callers_stream_in_cutiles_convention(driver):
    kernel, x = treadle.compile(scale, target="cutile"), driver.tensor(np.ones((5, 16), "f4"))
    x, y = x[:, :12], driver.tensor(X)
    for _ in range(3):
        kernel(x, y, 0.1)
    first, _, last = driver.records("launch")
    assert first == last and (first.name, first.stream) == ("scale", STREAM)
    assert (first.block, first.shared) == ([1, 1, 1], 0)
    arrays = (struct.pack("<Q4i", each.data_ptr(), *each.shape, *each.stride()) for each in (x, y))
    assert b"".join(first.parameters) == b"".join([*arrays, struct.pack("<f", 0.1)])


def test_a_deployed_cubin(driver, request, tmp_path):
    spec, path = request.config.rootpath / "tests/call_kernels.py:scale", tmp_path / "k.cubin"
    assert run(f"treadle compile '{spec}' --target=cutile:sm_90 -o '{path}'").status == 0
    kernel = treadle.load(path)["scale"]
    kernel.run(driver.tensor(X), 2.0), kernel.run(X, 2.0)
    launches = [(each.image, each.stream) for each in driver.records("launch")]
    assert launches == [(path.read_bytes(), stream) for stream in (STREAM, 0)]
    with pytest.raises(treadle.Error, match="'x' with no negative stride"):
        kernel.run(X[::-1], 2.0)
