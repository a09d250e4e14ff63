"""What the commands do with kernels: plans, cases, benchmarks, builds and their reports."""
