"""The `cpu` device: work-items as SIMD lanes, the thread pool and the call boundary."""
