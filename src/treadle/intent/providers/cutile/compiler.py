"""cuTile's compiler: its Python front end here, and `tileiras` as a child. No driver loads."""

from __future__ import annotations

import io
from functools import cache
from importlib import metadata
from typing import Any

from treadle.intent.providers.cutile.arguments import Argument
from treadle.intent.providers.cutile.kernel import Module
from treadle.intent.providers.printing.running import defined
from treadle.support.errors import Error
from treadle.support.extras import missing_extra, require

_EXTRA = "cutile", "compiling through cuTile"
_RELEASES = {"cuda-tile": "1.9.", "nvidia-cuda-tileiras": "13.5."}


@cache
def versions() -> str:
    """Only these releases are known to have the numerics that the source counts on."""
    try:
        found = {name: metadata.version(name) for name in _RELEASES}
    except metadata.PackageNotFoundError:
        raise missing_extra(*_EXTRA) from None
    for name, release in _RELEASES.items():
        if not found[name].startswith(release):
            raise Error(
                f"error: Treadle works with {name} {release[:-1]}, but this is {found[name]}: "
                "pip install 'treadle[cutile]'"
            )
    return repr(found)


def export(module: Module, chip: str, format: str = "cubin") -> bytes:
    """With the format `tileir_bytecode`, only the front end runs."""
    versions()
    ct, compilation = (require(name, *_EXTRA) for name in ("cuda.tile", "cuda.tile.compilation"))
    constraints = [_constraint(ct, compilation, argument) for argument in module.arguments]
    convention = compilation.CallingConvention.cutile_python_v1()
    signature = compilation.KernelSignature(constraints, convention, symbol=module.entry)
    try:
        compilation.export_kernel(
            defined(module.text, module.entry),
            [signature],
            image := io.BytesIO(),
            gpu_code=chip,
            output_format=format,
        )
    except (ct.TileError, OSError) as error:
        raise Error(f"error: cuTile could not compile {module.entry} for {chip}: {error}") from None
    return image.getvalue()


def _constraint(ct: Any, compilation: Any, argument: Argument) -> Any:
    dtype, array = getattr(ct, argument.dtype), argument.array
    if array is None:
        return compilation.ScalarConstraint(dtype)
    axes = range(len(array.extents))
    return compilation.ArrayConstraint(
        dtype,
        len(axes),
        index_dtype=ct.int64 if array.is_wide else ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=array.groups,
        may_alias_internally=not array.is_written,
        stride_constant=[1 if axis == array.unit else None for axis in axes],
        stride_divisible_by=[1 if axis == array.unit else array.step for axis in axes],
        shape_divisible_by=array.extents,
        base_addr_divisible_by=array.alignment,
    )
