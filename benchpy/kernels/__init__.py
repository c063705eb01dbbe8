"""benchpy's C code. cpu/ is built into one extension module per instruction set, and runtime/
into one that every CPU runs."""
