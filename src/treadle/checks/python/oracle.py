"""The author's own NumPy or PyTorch function as the witness of a kernel."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.checks.python.files import described
from treadle.intent.interface import tensors, trials
from treadle.intent.interface.binding import Signature
from treadle.loom.arguments import array, is_tensor
from treadle.support.errors import Error
from treadle.support.wording import counted


class Oracle:
    """Calls a function with a kernel's inputs, or with all its arguments if it takes that many.

    It returns the outputs, or every view that is written, or works in place.
    """

    def __init__(
        self, function: Callable[..., Any], signature: Signature, constexprs: Mapping[str, Any]
    ) -> None:
        self._function = function
        self._signature = signature
        code = getattr(function, "__code__", None)
        self._path = code.co_filename if code else repr(function)
        declared = inspect.signature(function).parameters if code else {}
        self._named = {name: value for name, value in constexprs.items() if name in declared}
        required = [
            p for p in declared.values() if p.default is p.empty and p.name not in self._named
        ]
        self._takes_all = len(required) == len(signature.parameters)
        self._kinds = [False]
        if "torch" in sys.modules:
            scope = getattr(function, "__globals__", {})
            used = {_package(scope.get(name)) for name in (code.co_names if code else ())}
            imports_torch = "torch" in map(_package, [function, *scope.values()])
            tensors_first = "torch" in used or (imports_torch and "numpy" not in used)
            self._kinds = [tensors_first, not tensors_first]

    def __call__(self, arguments: Sequence[Any]) -> dict[str, NDArray[Any]]:
        """What each written view should hold."""
        faults = []
        for as_tensors in self._kinds:
            copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
            values = [
                tensors.from_array(copy) if as_tensors and parameter.access else copy
                for parameter, copy in zip(self._signature.parameters, copies, strict=True)
                if self._takes_all or parameter.access != "out"
            ]
            try:
                with np.errstate(all="ignore"), redirect_stdout(sys.stderr):
                    returned = self._function(*values, **self._named)
            except Exception as error:
                faults.append(described(error, self._path))
            else:
                return self._expected(trials.written(self._signature.parameters, copies), returned)
        raise Error(faults[0])

    def _expected(self, views: dict[str, NDArray[Any]], returned: Any) -> dict[str, NDArray[Any]]:
        results = returned if isinstance(returned, tuple) else [returned] * (returned is not None)
        outputs = [] if self._takes_all and not results else self._signature.outputs
        names = list(views) if len(results) == len(views) else [output.name for output in outputs]
        if len(results) != len(names):
            raise Error(
                f"{self._path}: error: the function must return {', '.join(names or views)}, "
                f"but returned {counted(len(results), 'value')}"
            )
        for name, result in zip(names, results, strict=True):
            views[name] = array(name, result if is_tensor(result) else np.asarray(result))
        return views


def _package(value: object) -> str:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
