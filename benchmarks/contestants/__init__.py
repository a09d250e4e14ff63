"""Each library's version of each example.

A module's `prepare(example, arguments)` takes the kernel's arguments as NumPy arrays and gives a
function of no arguments, which does the work once, waits for it and returns the results.
"""
