"""Captures and rewrites the kernels of a running program. docs/sass-intercept.md is the manual."""
