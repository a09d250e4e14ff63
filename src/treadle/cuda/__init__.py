"""NVIDIA GPUs: Loom kernels to cubins, and the driver that runs any cubin."""
