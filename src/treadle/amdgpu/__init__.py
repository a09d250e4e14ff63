"""AMD GPUs: instructions, code objects, the compiler back end, the emulator and HIP."""
