"""The C kernels: one set of sources, built into one extension module per instruction set."""
