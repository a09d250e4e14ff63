"""Triton's compiler, in a process of its own: it may abort, and has settings in the environment.

Nothing here loads a driver. The module is run as a worker of `treadle.gpu.worker`.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from typing import Any

from treadle.gpu.worker import answer_with
from treadle.intent.providers.printing.running import defined

# These would change the code or its arguments. Paths of tools stay.
_SETTINGS = ("TRITON_", "AMDGCN_", "PTXAS_", "DISABLE_", "MLIR_", "LLVM_", "USE_IR_LOC", "NVPTX_")


def serve() -> None:
    for name in list(os.environ):
        if name.startswith(_SETTINGS) and not name.endswith("_PATH"):
            del os.environ[name]
    answer_with(_answer)


def _answer(*request: Any) -> tuple[Any, ...] | str:
    """What went wrong, as text, or else the result. Treadle's own cache keeps that."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        try:
            return _compile(*request)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            return f"{type(cause).__name__}: {cause}"


def _compile(
    text: str,
    entry: str,
    arguments: Sequence[tuple[str, str, int]],
    constants: Mapping[str, int],
    chip: str,
    warp: int,
    options: Mapping[str, Any],
) -> tuple[Any, ...]:
    triton: Any = import_module("triton")
    signature = {name: type for name, type, _ in arguments} | dict.fromkeys(constants, "constexpr")
    hints = {
        (at,): [["tt.divisibility", each[2]]] for at, each in enumerate(arguments) if each[2] > 1
    }
    family, name = ("cuda", int(chip[3:])) if chip.startswith("sm_") else ("hip", chip)
    triton.knobs.nvidia.dump_ptxas_log = True
    with redirect_stdout(log := StringIO()):
        kernel = triton.compile(
            triton.compiler.ASTSource(defined(text, entry), signature, constants, hints),
            triton.backends.compiler.GPUTarget(family, name, warp),
            {**options, "sanitize_overflow": False},
        )
    stored = re.findall(r"(\d+) bytes spill stores", log.getvalue())
    registers = re.findall(r"\.vgpr_spill_count: +(\d+)", kernel.asm.get("amdgcn", ""))
    spilled = sum(map(int, stored)) + 4 * sum(map(int, registers))
    facts = kernel.metadata
    optional = [getattr(facts, name, 0) or 0 for name in ("tmem_size", "global_scratch_size")]
    return kernel.kernel, facts.name, facts.num_warps, facts.shared, *optional, spilled
