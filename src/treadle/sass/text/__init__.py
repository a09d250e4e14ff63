"""The `sass` dialect as MLIR text. docs/sass.md describes the format, which users keep."""

FORMAT = 1
