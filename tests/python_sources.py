"""Python kernels from text."""

import linecache
from itertools import count
from textwrap import dedent

_numbers = count()


def defined(source):
    """The function named `kernel` in a module's text, whose lines errors can then quote."""
    path, names = f"<kernel {next(_numbers)}>", {}
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), names)
    return names["kernel"]


def kernel_of(parameters, body, helpers=""):
    """A kernel from the text of its parameters and of its body, which may be indented."""
    lines = "".join(f"    {line}\n" for line in dedent(body).strip().splitlines())
    head = f"import treadle\nimport treadle.language as I\n{dedent(helpers)}\n@treadle.kernel\n"
    return defined(f"{head}def kernel({parameters}):\n{lines}")


def line_of(error):
    """The text of the line that an error points at."""
    return error.span.excerpt().splitlines()[0].strip()
