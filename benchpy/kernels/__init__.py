"""benchpy's kernels. cpu/ is C, built into one extension module per instruction set, and runtime/
into one that every CPU runs. gpu/ is Triton."""
