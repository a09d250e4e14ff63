"""The check dialect at run time: sample plans, cases, benchmarks and reports."""
