"""The way from a Loom kernel to LLVM text that every make of GPU shares."""
