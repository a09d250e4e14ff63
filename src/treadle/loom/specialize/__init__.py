"""From a verified module to a `Kernel` that stands alone and is ready for any device."""

from treadle.loom.specialize.entries import specialize, specialize_dispatch, specialize_function

__all__ = ["specialize", "specialize_dispatch", "specialize_function"]
