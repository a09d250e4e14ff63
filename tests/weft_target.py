"""Weft IR on its evaluator, as a target of the trials."""

from functools import lru_cache
from itertools import combinations

import numpy as np
from targets import StandIn
from weft_evaluator import Failure, Program

from treadle.intent.interface.binding import is_written, numpy_dtype
from treadle.intent.providers.weft import Stages
from treadle.support.errors import KernelError


@lru_cache(4)
def _program(kernel, overlaps):
    return Program(Stages(kernel, kernel.usual_variant()._replace(overlaps=overlaps)).source)


def _execute(compiled, bound):
    kernel, parameters = compiled.kernel, compiled.signature.parameters
    arguments = [
        x if parameter.access else np.array(x).astype(numpy_dtype(parameter))[()]
        for parameter, x in zip(parameters, bound.arguments, strict=True)
    ]
    overlaps = tuple(
        (one, other, False)
        for one, other in combinations(range(len(arguments)), 2)
        if is_written(parameters[one]) or is_written(parameters[other])
        if np.may_share_memory(arguments[one], arguments[other])
    )
    try:
        _program(kernel, overlaps)(bound.dimensions, arguments)
    except Failure as failure:
        code, message, location = failure.args
        span = next(span for span in kernel.spans if str(span) == location)
        raise KernelError(code, message, span) from None


WEFT = StandIn("weft", _execute)
