"""KIR, the canonical form of a Python kernel. It is verified once and never changed."""
