"""What the providers share that print a GPU program in Python's syntax."""

from treadle.intent.providers.printing.code import Code, call, infix, listed, prefix, wrapped
from treadle.intent.providers.printing.printer import Library, Printer

__all__ = ["Code", "Library", "Printer", "call", "infix", "listed", "prefix", "wrapped"]
