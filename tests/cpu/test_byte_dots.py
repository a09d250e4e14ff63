"""`vector.dot4i` has a shorter form when masks show that one side's bytes are below 128."""

import numpy as np
import pytest

import treadle

KERNEL = """kernel.def @k() {{
  %c1 = index.constant 1 : index
  %size = index.constant {size} : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%size, %c1, %c1) : index
}} launch(%x: buffer, %y: buffer, %z: buffer) {{
  %start = index.constant 0 : offset
  %i = kernel.workitem.id<x> : index
  %xs = buffer.view %x[%start] : buffer -> view<{size}x{n}xi32>
  %ys = buffer.view %y[%start] : buffer -> view<{size}x{n}xi32>
  %zs = buffer.view %z[%start] : buffer -> view<{size}x{n}xi32>
  %a = vector.load %xs[%i, 0] : view<{size}x{n}xi32> -> vector<{n}xi32>
  %b = vector.load %ys[%i, 0] : view<{size}x{n}xi32> -> vector<{n}xi32>
  %mask = vector.constant {mask} : vector<{n}xi32>
  %by = vector.constant {by} : vector<{n}xi32>
  %kept = vector.andi %a, %mask : vector<{n}xi32>
  %moved = vector.shli %kept, %by : vector<{n}xi32>
  %left = vector.bitcast %moved : vector<{n}xi32> to vector<{bytes}xi8>
  %right = vector.bitcast %b : vector<{n}xi32> to vector<{bytes}xi8>
  %dot = vector.dot4i<{kind}> %left, %right, %by : vector<{bytes}xi8>, vector<{bytes}xi8>, vector<{n}xi32>
  vector.store %dot, %zs[%i, 0] : vector<{n}xi32>, view<{size}x{n}xi32>
  kernel.return
}}
"""
BYTES = {"u": np.uint8, "s": np.int8}


@pytest.mark.parametrize("kind", ["u8s8", "s8s8", "s8u8"])
@pytest.mark.parametrize(("mask", "by"), [(0x7F7F7F7F, 0), (0x0F0F0F0F, 4), (0, 0)])
@pytest.mark.parametrize(("size", "n"), [(1, 1), (37, 3)])
def test_the_extreme_bytes(kind, mask, by, size, n, tmp_path):
    text = KERNEL.format(kind=kind, mask=mask, by=by, size=size, n=n, bytes=4 * n)
    (tmp_path / "k.loom").write_text(text)
    x, y = np.random.default_rng(0).integers(0, 2**32, (2, size * n), np.uint32)
    x[0], y[0], z = 0xFFFFFFFF, 0x80808080, np.zeros(size * n, np.int32)
    treadle.load(tmp_path / "k.loom")["k"](x, y, z)
    products = ((x & mask) << by).view(BYTES[kind[0]]).astype(int) * y.view(BYTES[kind[2]])
    np.testing.assert_array_equal(z, products.reshape(-1, 4).sum(1) + by)
