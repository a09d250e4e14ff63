"""The CPU executable program: how it is made from KIR, and its lowering to wave form."""
