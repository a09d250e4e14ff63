"""The libcuda.so.1 of cuda_stand_in.c, which the real cuda-bindings loads.

`with StandIn(folder) as driver:` puts its two cards into this process, and
`StandIn(folder).environment` into a child. Outside the block the library finds no card.
"""

import atexit
import ctypes
import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from witnesses import require

from treadle.cuda.driver import card, library

ILLEGAL_ADDRESS = 700


@cache
def built(source, name):
    """A C file of this folder as a shared library, compiled once for the process."""
    require(shutil.which("cc"), "a C compiler")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = ["-O1", "-shared", "-fPIC", f"-Wl,-soname,{name},-Bsymbolic"]
    path = Path(folder, name)
    subprocess.run(["cc", *options, Path(__file__).with_name(source), "-o", path], check=True)
    return path


class StandIn:
    """It records in `folder`, unless that is None."""

    def __init__(self, folder=None, chip="sm_90"):
        self.folder, self.path = folder and Path(folder), built("cuda_stand_in.c", "libcuda.so.1")
        self._settings = {"CUDA_STAND_IN": str(folder or ""), "CUDA_STAND_IN_SM": chip[3:]}

    @property
    def environment(self):
        paths = filter(None, [str(self.path.parent), os.environ.get("LD_LIBRARY_PATH")])
        return {**os.environ, **self._settings, "LD_LIBRARY_PATH": ":".join(paths)}

    def __enter__(self):
        require(find_spec("cuda") and find_spec("cuda.bindings"), "cuda-bindings")
        ctypes.CDLL(str(self.path))
        self.library = ctypes.CDLL("libcuda.so.1")
        if not hasattr(self.library, "standInStatus"):
            pytest.skip("NVIDIA's own driver is in this process")
        self.status = ctypes.c_int.in_dll(self.library, "standInStatus")
        self.allocations = ctypes.c_int.in_dll(self.library, "standInAllocations")
        self.on_launch = ctypes.c_void_p.in_dll(self.library, "standInOnLaunch")
        self._patch = patch.dict(os.environ, self._settings)
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()
        self.status.value, self.on_launch.value = 0, None
        self.library.cuCtxSetCurrent(None)
        library.bindings.cache_clear()
        card._card.cache_clear()

    def records(self, call):
        """Each `load` or `launch` so far. `image` and each of `parameters` are bytes."""
        log = self.folder / "log"
        rows = map(json.loads, log.read_text().splitlines() if log.exists() else ())
        found = [SimpleNamespace(**row) for row in rows if row["call"] == call]
        for each in found:
            each.image = (self.folder / each.image).read_bytes()
            each.parameters = [bytes.fromhex(text) for text in getattr(each, "parameters", ())]
        return found


class OnCard:
    """A NumPy array that DLPack places on a card, as CuPy's or JAX's would be."""

    def __init__(self, array, index=0):
        self.array, self.index, self.streams = np.asarray(array), index, []

    def __dlpack_device__(self):
        return 2, self.index

    def __dlpack__(self, stream=None, max_version=None):
        from treadle.loom.arguments import capsule_pointer

        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=(1, 0))
        tensor = capsule_pointer(capsule, b"dltensor_versioned") + 32
        (ctypes.c_int * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule


@cache
def driver_program():
    """driver_program.c, linked to the stand-in."""
    driver = built("cuda_stand_in.c", "libcuda.so.1")
    source, path = Path(__file__).with_name("driver_program.c"), driver.with_name("program")
    subprocess.run(["cc", "-O1", "-pie", "-fPIC", source, driver, "-ldl", "-o", path], check=True)
    return path
