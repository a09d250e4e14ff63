"""Small kernels from a few lines of text, and a way to run them on the reference device."""

import re

import numpy as np

from treadle.loom import reference
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text

# What a sketch may use without defining it.
_PRELUDE = {
    "id": "kernel.workitem.dispatch.id<x> : index",
    "lid": "kernel.workitem.id<x> : index",
    "group": "kernel.workgroup.id<x> : index",
}
_LITERALS = {
    "c": "index.constant {} : index",
    "o": "index.constant {} : offset",
    "i": "scalar.constant {} : i32",
}


def literals(body):
    """The lines that define each %c4, %o4 and %i4 of some text as an index, offset and i32."""
    used = sorted(set(re.findall(r"%([coi])(-?\d+)\b", body)))
    return [f"%{kind}{number} = {_LITERALS[kind].format(number)}" for kind, number in used]


def sketch(body, parameters, groups=1, size=1, lanes=32, where=""):
    """The source of a kernel @k, which may use `literals`."""
    counts, sizes = ((*np.atleast_1d(extents), 1, 1)[:3] for extents in (groups, size))
    host = [f"%h{at} = index.constant {n} : index" for at, n in enumerate((*counts, *sizes))]
    lines = [f"%{name} = {op}" for name, op in _PRELUDE.items() if re.search(rf"%{name}\b", body)]
    return "\n".join(
        [
            f"amdgpu.target<gfx11-generic> @chip {{subgroup_size = {lanes}}}",
            "kernel.def target(@chip) @k() {",
            *host,
            "kernel.launch.config workgroups(%h0, %h1, %h2) workgroup_size(%h3, %h4, %h5) : index",
            f"}} launch({parameters}) {where} {{",
            *lines,
            *literals(body),
            body,
            "kernel.return\n}\n",
        ]
    )


def interpret(body, groups=1, size=1, lanes=32, where="", **arguments):
    """Runs a sketch. An array `x` is the buffer %x_buffer, seen as the view %x of type `$x`."""
    parameters, views = [], []
    for name, given in arguments.items():
        if not isinstance(given, np.ndarray):
            parameters.append(f"%{name}: index")
            continue
        element = {"int": "i", "uint": "i", "float": "f", "bfloat": "bf"}[
            given.dtype.name.rstrip("0123456789")
        ] + str(8 * given.itemsize)
        type = f"view<{''.join(f'{extent}x' for extent in given.shape)}{element}>"
        parameters.append(f"%{name}_buffer: buffer")
        views.append(f"%{name} = buffer.view %{name}_buffer[%o0] : buffer -> {type}")
        body = re.sub(rf"\${name}\b", type, body)
    source = sketch("\n".join([*views, body]), ", ".join(parameters), groups, size, lanes, where)
    values = [
        given.reshape(-1).view(np.uint8) if isinstance(given, np.ndarray) else given
        for given in arguments.values()
    ]
    reference.run(specialize(parse_text(source, "sketch.loom"), "k"), (), values)
