"""The `reference` target: an interpreter of KIR that checks all that a kernel does.

It shares neither arithmetic nor proofs with the compilers, so that it can be their witness.
"""

from treadle.intent.reference.launch import run

__all__ = ["run"]
