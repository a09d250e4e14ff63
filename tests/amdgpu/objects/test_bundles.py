import tracemalloc

import pytest
from amd_bundles import bundle, compressed, library
from amd_texts import AXPY, built, essence
from amd_witnesses import bitsandbytes_library

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.disassembly import disassemble
from treadle.amdgpu.files import open_code
from treadle.amdgpu.objects.bundles import members
from treadle.support.errors import Error


@pytest.mark.parametrize("method", ["zlib", "zstd"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_bundle_of_a_library_is_found(version, method):
    first = compressed(bundle(gfx1100=b"one", **{"gfx90a:xnack-": b"two"}), version, method)
    found = members(library(first, bundle(gfx1201=b"three\0"), first), "k")
    once = [("gfx1100", b"one"), ("gfx90a", b"two")]
    assert [(name, bytes(data)) for name, data in found] == [*once, ("gfx1201", b"three\0"), *once]


def test_a_chip_takes_its_own_code_before_generic_code(tmp_path):
    chips = ["gfx12-generic", "gfx1201"]
    objects = {chip: built(AXPY.replace("gfx1201", chip)).data for chip in chips}
    (tmp_path / "k").write_bytes(bundle(**objects))
    file = open_code(tmp_path / "k")
    assert [file.code_for(CHIPS[chip])[0].chip.name for chip in ("gfx1200", "gfx1201")] == chips


@pytest.mark.conformance
@pytest.mark.parametrize(("chip", "count"), [("gfx1201", 241), ("gfx1100", 402)])
def test_bitsandbytes_survives_disassembly_byte_for_byte(chip, count):
    objects = open_code(bitsandbytes_library()).code_for(CHIPS[chip])
    assert sum(len(code.kernels) for code in objects) == count
    for code in objects:
        assert essence(built(disassemble(code))) == essence(code)


def test_a_false_size_is_refused_before_memory_is_set_aside():
    data = bytearray(compressed(bundle(gfx1201=b"code")))
    data[16:24] = (1 << 31).to_bytes(8, "little")
    tracemalloc.start()
    with pytest.raises(Error, match="what its header promises"):
        members(bytes(data), "k.hsaco")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 26
