"""NVIDIA machine code: containers, instruction tables, lifting, analyses and rewriting."""
