"""Testing and timing Python kernels, on arguments that are made up for them."""
