"""Loom's op table. Each module here holds the rows of one or more dialects as `ROWS`."""

from treadle.ir.table import Table

OPS = Table({"wave": f"{__name__}.wave"})
