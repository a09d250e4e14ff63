"""The compiler for Python kernels: front end, KIR, analyses and executable programs."""
