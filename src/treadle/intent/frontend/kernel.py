"""A whole kernel, from its definition to verified KIR."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.intent.frontend.builder import Builder
from treadle.intent.frontend.definition import Definition
from treadle.intent.frontend.mistakes import CONTROL
from treadle.intent.frontend.prune import prune
from treadle.intent.frontend.statements import Frame
from treadle.intent.frontend.values import ELEMENTS, Memory, Typed
from treadle.intent.kir.ops import KERNEL
from treadle.intent.kir.verifier import verify
from treadle.ir.core import Op
from treadle.language.dtypes import DTYPES
from treadle.loom.types import INDEX, Shaped
from treadle.support.errors import SourceError


def translate(definition: Definition, constexprs: Mapping[str, object] | None = None) -> Op:
    """The `kir.kernel` of a definition, for these values of its constexprs."""
    names = definition.bind(constexprs or {})
    b = Builder()
    b.span = span = definition.span(definition.node)
    b.dimensions = dimensions = {name: b.argument(INDEX, name) for name in definition.dimensions}
    b.sizes.update(dimensions.values())
    for parameter in definition.parameters:
        name, dtype = parameter.name, DTYPES[parameter.dtype]
        if parameter.access is None:
            names[name] = Typed(b.argument(ELEMENTS[dtype], name), dtype)
        else:
            shape = [dimensions[n] if isinstance(n, str) else n for n in parameter.shape]
            view = b.argument(Shaped("view", shape, ELEMENTS[dtype]), name)
            names[name] = Memory(view, dtype, parameter.access != "in")
            if parameter.access == "in":
                b.inputs[view] = []
    try:
        Frame(b, definition, names).run()
    except RecursionError:
        message = "this kernel nests too deeply; does a helper call itself?"
        raise SourceError(CONTROL, message, span) from None
    kernel = KERNEL.create(
        (),
        [b.close()],
        span,
        symbol=definition.name,
        dimensions=definition.dimensions,
        parameters=definition.parameters,
    )
    prune(kernel)
    verify(kernel)
    return kernel
