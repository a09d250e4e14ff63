"""Wave form to LLVM, the math library and the compile cache."""
