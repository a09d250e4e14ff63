"""`make gpu`: every check and benchmark that needs a real GPU. docs/hardware.md is the manual.

A part is a module with `checks(machine)`, whose jobs run side by side and fill the caches, and
perhaps `timings(machine, passed)`, whose jobs run one at a time, and `verdicts(rows)`.
"""
