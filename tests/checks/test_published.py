"""Cases of the published Qwen kernels, whose authors wrote the expected values."""

import pytest
from commands import run
from published import CONFIG
from witnesses import published_library

pytestmark = pytest.mark.conformance

QWEN = "qwen/kernels/qwen38"
QUANTIZE = "motifs/ggml/quantize_q8_1_x4.loom --config=ggml.quantize_q8_1_x4.group_capacity=524288"
FILES = [
    (f"{QWEN}/gdn_common.loom", 1),
    (f"{QWEN}/decode_control.loom", 3),
    (f"{QWEN}/layer_decode.loom", 4),
    (f"{QWEN}/layer_prefill.loom", 1),
]
WMMA = (
    f"{QWEN}/linear_q6k_f16_wmma_metadata.loom "
    "--case=qwen38_linear_q6k_f16_wmma_metadata_direct_differential_case"
)


@pytest.mark.parametrize(
    ("device", "arguments", "samples"),
    [
        *((device, *file) for device in ("cpu", "reference") for file in FILES),
        ("cpu", QUANTIZE, 10),
        ("reference", f"{QUANTIZE} --max-samples-per-case=2", 3),
        ("cpu", WMMA, 1),
    ],
)
def test_published_cases_pass(device, arguments, samples, monkeypatch):
    monkeypatch.chdir(published_library())
    outcome = run(f"iree-test-loom {arguments} --device={device}")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.json["sample_count"] == samples


@pytest.mark.parametrize(
    ("file", "samples"),
    [
        (f"{QWEN}/attention_decode.loom", 1),
        (f"{QWEN}/attention_prefill.loom", 1),
        (f"{QWEN}/greedy_argmax.loom", 8),
        ("motifs/ggml/linear_q8_0_q8_1_x4.loom", 3),
        ("motifs/ggml/linear_q4k_q8_1_x4.loom", 5),
    ],
)
def test_cases_that_need_the_other_files_pass(file, samples, monkeypatch):
    monkeypatch.chdir(published_library())
    outcome = run(f"iree-test-loom {file} --library=. --config-file={CONFIG}")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.json["sample_count"] == samples


def test_a_model_links_to_bytecode_that_stands_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(published_library())
    flags = f"--library=. --config-file={CONFIG} --require-resolved-config --strip-check"
    stored = tmp_path / "model.loombc"
    outcome = run(f"loom-link qwen/programs/qwen38/model_decode.loom {flags} -o {stored}")
    assert (outcome.status, outcome.err) == (0, "")
    kinds = {row["kind"] for row in run(f"loom-link {stored} --list-symbols").json["symbols"]}
    assert {"command.program.def", "kernel.def", "template.def", "config.def"} <= kinds
    assert not kinds & {"kernel.decl", "func.decl", "config.decl", "check.case"}
