"""A kernel's `run` as a PyTorch operator, which torch.compile can trace and autograd can pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from treadle.intent.interface.binding import Signature, integer_range, numpy_dtype, output_strides
from treadle.intent.kir.ops import Parameter
from treadle.support.errors import Error
from treadle.support.extras import require


class NoBackward(Error, RuntimeError):
    """PyTorch's own error for this is a `RuntimeError`."""


def register(
    name: str, signature: Signature, run: Callable[..., Any], backward: Callable[..., Any] | None
) -> Any:
    torch = require("torch", "torch", "as_torch_op")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise Error(f"error: an operator's name has the form 'namespace::name', but got {name!r}")
    inputs, outputs = signature.inputs, signature.outputs
    for output in outputs:
        signature.shape(output, {extent: 0 for item in inputs for extent in item.shape})
    updated = [parameter.name for parameter in inputs if parameter.access == "inout"]
    if updated and backward:
        raise Error(f"error: {signature.name} updates '{updated[0]}', so it cannot have a backward")
    if not any(parameter.access for parameter in inputs):
        raise Error(f"error: {signature.name} has no input view, which an operator needs")

    def forward(*values: Any) -> Any:
        with torch.no_grad():
            return run(*values)

    def fake(*values: Any) -> Any:
        values = signature.arrange(values, {}, ".run")
        sizes: dict[Any, Any] = {}
        for parameter, value in zip(inputs, values, strict=True):
            if parameter.access:
                sizes = dict(zip(parameter.shape, value.shape, strict=False)) | sizes
        device = next(filter(torch.is_tensor, values)).device
        made = [_empty(torch, each, signature.shape(each, sizes), device) for each in outputs]
        return tuple(made) if len(made) > 1 else next(iter(made), None)

    def refuse(*gradients: Any) -> None:
        raise NoBackward(f"error: to differentiate {name}, pass backward= to as_torch_op")

    operator = torch.library.custom_op(
        name, forward, mutates_args=updated, schema=_schema(signature)
    )
    operator.register_fake(fake)
    if backward:
        _differentiate(torch, operator, signature, backward)
    elif not updated and outputs:
        operator.register_autograd(refuse)
    return operator


def _empty(torch: Any, output: Parameter, shape: Sequence[Any], device: Any) -> Any:
    options = {"dtype": getattr(torch, numpy_dtype(output).name), "device": device}
    if output.strides:
        return torch.empty_strided(shape, output_strides(output, shape), **options)
    return torch.empty(shape, **options)


def _schema(signature: Signature) -> str:
    arguments = []
    for at, parameter in enumerate(signature.inputs):
        if parameter.access:
            type = f"Tensor(a{at}!)" if parameter.access == "inout" else "Tensor"
        else:
            type = "SymInt" if integer_range(parameter) else "float"
            type = "bool" if parameter.dtype == "bool" else type
        default = signature.defaults.get(parameter.name)
        trailing = all(later.name in signature.defaults for later in signature.inputs[at:])
        arguments.append(f"{type} {parameter.name}" + f"={default}" * trailing)
    results = ", ".join(["Tensor"] * len(signature.outputs))
    return f"({', '.join(arguments)}) -> " + (results if results == "Tensor" else f"({results})")


def _differentiate(
    torch: Any, operator: Any, signature: Signature, backward: Callable[..., Any]
) -> None:
    """`backward` takes the gradients of the outputs, the inputs, and then the outputs."""
    views = [parameter.name for parameter in signature.inputs if parameter.access]

    def keep(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        values = [*inputs, *(output if isinstance(output, tuple) else [output])]
        ctx.save_for_backward(*filter(torch.is_tensor, values))
        ctx.numbers = [None if torch.is_tensor(value) else value for value in values]

    def gradients(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        found = backward(*incoming, *(next(saved) if x is None else x for x in ctx.numbers))
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) != len(views):
            raise Error(
                f"error: the backward of {signature.name} must give a gradient or None for each "
                f"input view ({', '.join(views)}), but gave {len(found)}"
            )
        by_name = dict(zip(views, found, strict=True))
        return tuple(by_name.get(parameter.name) for parameter in signature.inputs)

    operator.register_autograd(gradients, setup_context=keep)
