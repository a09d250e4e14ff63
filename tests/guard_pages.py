"""Arrays past whose end any access is a crash."""

import ctypes
import mmap

import numpy as np


def fenced(count, dtype):
    """An array whose last byte is followed by a page that cannot be touched."""
    size = count * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + room), mmap.PAGESIZE, 0) == 0
    )
    return whole[room - size : room].view(dtype)
