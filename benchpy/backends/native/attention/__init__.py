"""Plans kernels/cpu/attention."""
