import array as arrays

import ml_dtypes
import numpy as np
import pytest

from treadle.loom.arguments import Parameter, bind, scalar
from treadle.loom.types import F16, F64, I1, I8, I32, INDEX, OFFSET
from treadle.support.errors import Error

READ, WRITE, OTHER = Parameter("x", None), Parameter("y", None, True), Parameter("z", None, True)


@pytest.mark.parametrize(
    ("type", "value", "wanted"),
    [
        (I8, 127, 127),
        (I8, 128, -128),
        (I1, np.True_, 1),
        (I1, -1, 1),
        (INDEX, np.uint64(2**64 - 1), -1),
        (I32, np.array(7), 7),
        (F16, ml_dtypes.bfloat16(1.5), 1.5),
        (F64, np.longdouble(2), 2.0),
        (F64, 3, 3.0),
    ],
)
def test_scalars(type, value, wanted):
    assert repr(scalar("n", type, value)) == repr(wanted)


@pytest.mark.parametrize(
    ("type", "value", "message"),
    [
        (I8, 256, "an integer from -128 to 255 (i8), but got 256 (int)"),
        (I8, 1.0, "an integer from -128 to 255 (i8), but got 1.0 (float)"),
        (OFFSET, -1, f"an integer from 0 to {2**63 - 1} (offset), but got -1 (int)"),
        (F64, 1j, "a number (f64), but got 1j (complex)"),
        (F64, 2**1024, "a number (f64), but got an integer of 1025 bits"),
        (F64, np.ones(3), "a number (f64), but got an array of shape (3,)"),
    ],
    ids=range(6),
)
def test_wrong_scalars(type, value, message):
    with pytest.raises(Error) as caught:
        scalar("n", type, value)
    assert str(caught.value) == f"error: argument 'n' must be {message}"


class Exported:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize(
    "value",
    [
        np.zeros((2, 3), ml_dtypes.float8_e4m3fn),
        np.zeros((0, 3)),
        np.zeros(()),
        np.zeros(9, np.uint8)[1:].view(np.float32),
        np.zeros((2, 3), ml_dtypes.bfloat16).T,
        bytearray(3),
        arrays.array("f", [0, 0]),
        memoryview(bytearray(8))[::2],
    ],
)
def test_writes_reach_any_array(value):
    with bind("k", [WRITE], [value]) as [flat]:
        assert (flat.dtype, flat.ndim) == (np.uint8, 1)
        flat[:] = 7
    assert np.asarray(value).tobytes() == b"\7" * np.asarray(value).nbytes


def test_dlpack_is_not_copied():
    array = np.zeros(4)
    with bind("k", [READ], [Exported(array)]) as [flat]:
        assert (flat.ctypes.data, flat.size) == (array.ctypes.data, 32)


def test_equal_strided_views_are_one_row_major_buffer_copied_back_after_a_failure():
    array = np.arange(6, dtype=np.uint8).reshape(2, 3)
    with pytest.raises(KeyError), bind("k", [READ, WRITE], [array.T, array.T]) as [x, y]:
        y[1] = 9
        assert x.tolist() == [0, 9, 1, 4, 2, 5]
        raise KeyError
    assert array[1, 0] == 9


def test_written_copies_may_interleave_but_not_overlap():
    array = np.zeros(4, np.uint8)
    with bind("k", [WRITE, OTHER], [array[::2], array[1::2]]) as [y, z]:
        y[:], z[:] = 1, 2
    assert array.tolist() == [1, 2, 1, 2]
    with pytest.raises(Error, match="'y' and 'z' overlap"):
        bind("k", [WRITE, OTHER], [array[::2], array]).__enter__()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"abc", "is read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)), "is broadcast"),
        (np.array([None]), "dtype is object"),
        ([1, 2], r"must be an array, but got \[1, 2\] \(list\)"),
        (np.float32(1), "must be an array"),
    ],
)
def test_wrong_arrays(value, message):
    with pytest.raises(Error, match=f"argument 'y' .*{message}"):
        bind("k", [WRITE], [value]).__enter__()


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.bool:
        for tensor in torch.zeros(2, 3, dtype=dtype), torch.zeros(2, 3, dtype=dtype).T:
            ones = torch.ones(6).to(dtype)
            with bind("k", [READ, WRITE], [ones, tensor]) as [x, y]:
                y[:] = x
            assert tensor.float().sum() == 6
    with bind("k", [READ], [torch.ones(2, requires_grad=True)]) as [x]:
        assert x.size == 8
    with pytest.raises(Error, match="'x' cannot be used as a CPU array"):
        bind("k", [READ], [torch.ones(2, device="meta")]).__enter__()
