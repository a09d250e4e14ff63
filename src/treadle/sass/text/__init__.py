"""The `sass` dialect as MLIR text. docs/sass.md describes the format, which users store for good."""

FORMAT = 1
