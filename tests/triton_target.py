"""What the tests of Triton share: the mark that needs it, and tensors that claim to be on a card."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
from witnesses import require

EMULATED = "triton:gfx1201"
STREAM = 0x5712EA30


@pytest.fixture(autouse=True)
def triton_is_installed():
    require(find_spec("triton"), "Triton")


@contextmanager
def card_tensors(memory=None):
    """Gives what puts a copy of an array "on the card", on which `STREAM` is current.

    With `memory`, the stand-in's for HIP, PyTorch is one for ROCm, and tensors are entered there.
    """
    require(find_spec("torch"), "PyTorch")
    import torch

    class OnCard(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 0

        def new_empty_strided(self, *layout, **options):
            return super().new_empty_strided(*layout, **options).as_subclass(OnCard)

        def data_ptr(self):
            storage = self.untyped_storage()
            if memory is not None and storage.nbytes():
                memory.pop(storage.data_ptr(), None)
                memory[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
            return super().data_ptr()

    with (
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", lambda _: STREAM, create=True),
        mock.patch.object(torch.version, "hip", None if memory is None else "7.0"),
    ):
        yield lambda array: torch.tensor(np.asarray(array)).as_subclass(OnCard)
