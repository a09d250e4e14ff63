import numpy as np
import pytest

import treadle
from treadle.intent.providers.launching import description

# As version 1 wrote it, for an artifact of the bytes "code". Every later release must read this.
VERSION_1 = """{
  "format": "treadle.launch",
  "version": 1,
  "kernel": "shift",
  "target": "triton:gfx1201",
  "sha256": "5694d08a2e53ffcae0c3103e5ad6f6076abd960eb1f8a56577040bc1028f702b",
  "dimensions": ["N", "M"],
  "parameters": [{"name": "x", "dtype": "f32", "access": "in", "shape": ["N"], "strides": null, "noalias": false}, {"name": "y", "dtype": "f32", "access": "out", "shape": ["M"], "strides": null, "noalias": false}, {"name": "by", "dtype": "f32", "access": null, "shape": [], "strides": null, "noalias": false}],
  "defaults": {"by": "0.5"},
  "atomic": [],
  "variant": {"unit": [0, 0, null], "overlaps": [], "dense": [], "wide": false},
  "alignment": {"views": [], "multiples": [1, 1], "forward": []},
  "entry": "shift",
  "slots": [["dimension", "i", 1, 0], ["address", "Q", 0, 0], ["address", "Q", 1, 0], ["scalar", "f", 2, 0], ["number", "Q", 0, 0], ["number", "Q", 0, 0]],
  "threads": 128,
  "shared": 0,
  "scratch": 0,
  "buffers": [],
  "sites": [["RUN/001", "index {} is out of bounds for axis 0 of `x`, whose size is {}", "k.py", 5, 12]],
  "types": ["i32", "i32", "f32", "f32", "f32"],
  "host": [["scalar.constant", [], ["i32"], {"value": 0}], ["scalar.constant", [], ["i1"], {"value": 1}], ["scalar.cmpi", [1, 5], ["i1"], {"predicate": "sgt"}], ["scalar.constant", [], ["i32"], {"value": 1}], ["scalar.cmpi", [8, 0], ["i1"], {"predicate": "ult"}], ["scalar.subi", [1, 8], ["i32"], {}], ["scalar.maxsi", [10, 5], ["i32"], {}], ["scalar.addi", [11, 8], ["i32"], {}], ["scf.select", [9, 12, 8], ["i32"], {}], ["scf.select", [9, 13, 8], ["i32"], {}], ["scalar.cmpi", [14, 0], ["i1"], {"predicate": "ult"}], ["scf.select", [7, 15, 6], ["i1"], {}], ["scalar.extsi", [14], ["i64"], {}], ["scalar.extsi", [0], ["i64"], {}], ["scalar.constant", [], ["i32"], {"value": 1024}], ["scalar.subi", [19, 8], ["i32"], {}], ["scalar.addi", [1, 20], ["i32"], {}], ["scalar.divsi", [21, 19], ["i32"], {"natural": true}], ["scalar.extsi", [22], ["i64"], {}], ["gpu.require", [16, 17, 18], [], {"site": 0}], ["scf.yield", [6, 23], [], {}]]
}"""


def test_version_1_opens(tmp_path):
    (tmp_path / "k.hsaco").write_bytes(b"code")
    (path := tmp_path / "k.hsaco.launch.json").write_text(
        "\ufeff" + VERSION_1.rstrip(), "utf-8", newline="\r\n"
    )
    target, signature, executable = description.read(str(path), b"code")
    assert (target, signature.defaults) == ("triton:gfx1201", {"by": 0.5})
    assert executable.plan([3000, 2049, None, None, 1.0]).instances == 3
    kernels, x = treadle.load(tmp_path / "k.hsaco", "amdgpu:emulator"), np.ones(8, np.float32)
    with pytest.raises(treadle.Error, match=r"k\.py:5:12: index 8 is out of bounds"):
        kernels["shift"](x, x.copy())
    with pytest.raises(KeyError, match="no kernel is named 'other'; it has shift"):
        kernels["other"]
    with pytest.raises(treadle.Error, match="not on cpu"):
        treadle.load(tmp_path / "k.hsaco", "cpu")
