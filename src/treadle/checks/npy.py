"""Tensors in NumPy's `.npy` files.

The format has no name for bf16 or f8, so those are stored as unsigned integers of their width.
"""

from __future__ import annotations

import io
import os

import numpy as np

from treadle.checks.tensors import Tensor
from treadle.support.errors import Error
from treadle.support.files import make_folder, write_atomically


def mapped(path: str) -> Tensor:
    try:
        stored: Tensor = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, OverflowError) as error:
        raise Error(f"{path} is not a whole .npy file of numbers: {error}") from None
    return stored


def read(path: str, out: Tensor) -> None:
    """Fill `out` from a file of its shape and element type, in any byte and axis order."""
    stored = mapped(path)
    found = stored.dtype
    # Loom's integers have no sign, and NumPy saves the types of ml_dtypes as raw bytes.
    kinds = "uV" if _is_foreign(out) else "iu" if out.dtype.kind == "i" else out.dtype.kind
    if found.kind not in kinds or found.itemsize != out.itemsize or stored.shape != out.shape:
        raise Error(
            f"{path} holds {found.name} of shape {list(stored.shape)}, "
            f"wanted {out.dtype.name} of shape {list(out.shape)}"
        )
    out.view(found.newbyteorder("="))[...] = stored


def write(path: str, tensor: Tensor) -> None:
    data = io.BytesIO()
    np.save(data, tensor.view(f"u{tensor.itemsize}") if _is_foreign(tensor) else tensor)
    make_folder(os.path.dirname(path) or ".")
    write_atomically(path, data.getvalue())


def _is_foreign(tensor: Tensor) -> bool:
    return not issubclass(tensor.dtype.type, np.number | np.bool_)
