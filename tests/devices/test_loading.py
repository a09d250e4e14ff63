import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import SCALE

import treadle
from treadle.devices import Library, device_named
from treadle.loom.text import parse_text

SOURCE = (
    SCALE
    + """
config.decl @mark : i32

kernel.def @mark_groups() {
  %c1 = index.constant 1 : index
  %c2 = index.constant 2 : index
  kernel.launch.config workgroups(%c1, %c1, %c1) workgroup_size(%c2, %c1, %c1) : index
} launch(%out: buffer) {
  %o = index.constant 0 : offset
  %i = kernel.workitem.dispatch.id<x> : index
  %mark = config.get @mark : i32
  %marks = buffer.view %out[%o] : buffer -> view<8xi32>
  view.store %mark, %marks[%i] : i32, view<8xi32>
  kernel.return
}

func.def @square(%x: f32) -> (f32) {
  %y = scalar.mulf %x, %x : f32
  func.return %y : f32
}

func.def @several(%n: index, %x: view<[%n]xi32>, %v: vector<2x2xi32>) -> (i1, vector<2x2xi32>) {
  %c1 = index.constant 1 : index
  %last = index.sub %n, %c1 : index
  %alone = index.cmp eq, %n, %c1 : index
  %e = view.load %x[%last] : view<[%n]xi32> -> i32
  %s = vector.splat %e : vector<2x2xi32>
  %sum = vector.addi %s, %v : vector<2x2xi32>
  func.return %alone, %sum : i1, vector<2x2xi32>
}

func.def @idle() {
  func.return
}

func.def @same(%b: buffer) -> (buffer) {
  func.return %b : buffer
}
"""
)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "k.loom").write_text(SOURCE)
    return tmp_path / "k.loom"


@pytest.fixture(params=["cpu", "reference"])
def library(request, path):
    return treadle.load(path, request.param, {"mark": 9})


def test_names(library):
    assert library["scale"] is library["@scale"] is library["scale_f32"] is library.get("@scale")
    assert "@square" in library
    assert "tails" not in library
    assert library.get("tails") is None
    with pytest.raises(treadle.Error, match="named 'scal'; did you mean 'scale'"):
        library["scal"]
    with pytest.raises(KeyError, match="it has scale, mark_groups"):
        library["zzz"]


def test_launches_before_and_after_compiling(library):
    data = np.arange(6, dtype=np.float32)
    for count in (3, 2, np.int64(1)):
        library["scale"][count](count, 1.0, data[::2])
    assert data.tolist() == [7, 1, 11, 3, 9, 5]
    for _ in range(2):
        marks = np.zeros(8, np.int32)
        assert library["mark_groups"](marks) is None
        assert marks.tolist() == [9, 9, 0, 0, 0, 0, 0, 0]


def test_functions(library):
    assert [library["square"](x) for x in (3, 0.5)] == [9.0, 0.25]
    assert library["idle"]() is None
    x = np.array([5, 10], np.int32)
    alone, total = library["several"](2, x, np.arange(4, dtype=np.int32))
    assert alone is False
    assert total.tolist() == [[10, 11], [12, 13]]


DATA = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (
            lambda lib: lib["scale"](4, 1.0, DATA),
            r"call it as scale\[count\]\(count, shift, data\)",
        ),
        (lambda lib: lib["scale"][4, 4], "takes 1 workload value in brackets, but got 2"),
        (lambda lib: lib["mark_groups"][4], "takes no workload"),
        (lambda lib: lib["scale"][4](4, DATA), r"scale\w* takes .*shift, data\), but got"),
        (lambda lib: lib["scale"][4.5](4, 1.0, DATA), "'count' must be an integer"),
        (lambda lib: lib["scale"][4](4, 1.0, [0.0] * 4), "'data' must be an array"),
        (lambda lib: lib["scale"][4](4, 1.0, bytes(16)), "'data' is read-only"),
        (lambda lib: lib["scale"][5](5, 1.0, DATA.copy()), r"k\.loom:15:5"),
        (lambda lib: lib["square"](), r"square takes 1 argument \(x\), but got 0"),
        (lambda lib: lib["square"](x=1), "by position"),
        (lambda lib: lib["scale"][4](4, 1.0, data=DATA), "by position, but got data="),
        (lambda lib: lib["scale"][4](4, 1.0, DATA.copy(), more=1), "by position"),
        (lambda lib: lib["several"](1, DATA, DATA), "must be an array of 4 int32"),
        (lambda lib: lib["same"](DATA), "returns a buffer"),
    ],
)
def test_wrong_use(library, use, message):
    with pytest.raises(treadle.Error, match=message):
        use(library)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "legacy-amdgpu"}, "'legacy-amdgpu' is not supported yet"),
        ({"device": "gpu"}, "unknown device 'gpu'; the devices are cpu, reference, cuda, amdgpu,"),
        ({"config": ["mark=1"]}, "config must map names to values"),
    ],
)
def test_wrong_options(path, options, message):
    with pytest.raises(treadle.Error, match=message):
        treadle.load(path, **options)


def test_an_export_name_of_two_kernels_picks_neither(path):
    path.write_text(SOURCE.replace("kernel.def @mark", 'kernel.def export("scale_f32") @mark'))
    with pytest.raises(treadle.Error, match="scale_f32"):
        treadle.load(path)["scale_f32"]


def test_first_use_from_several_threads(library):
    rows = np.ones((8, 100), np.float32)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: library["scale"][100](100, at, rows[at]), range(8)))
    assert (rows == 2 + np.arange(8)[:, None]).all()


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("size", "marked"), [(None, 6), ((1, 1, 1), 3)])
def test_dispatch_takes_workgroup_counts(device, size, marked):
    library = Library(parse_text(SOURCE), device_named(device), {"mark": 1})
    marks = np.zeros(8, np.int32)
    library.dispatcher("mark_groups", size)(3, 1, 1, marks)
    assert marks.tolist() == [1] * marked + [0] * (8 - marked)
    assert library.dispatcher("@mark_groups", size) is library.dispatcher("mark_groups", size)


def test_dispatch_needs_a_size_that_the_workload_does_not_set():
    module = parse_text(SCALE.replace("workgroup_size(%c64", "workgroup_size(%count"))
    with pytest.raises(treadle.Error, match="depends on its workload"):
        Library(module, device_named("reference")).dispatcher("scale")


def test_loading_a_file_imports_neither_numpy_nor_llvm(path):
    code = (
        "import sys, treadle; assert 'treadle.devices' not in sys.modules;"
        "treadle.load(sys.argv[1]); print({'numpy', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "set()\n"
