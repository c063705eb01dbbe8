"""Reductions, and prelu, whose backward pass is one."""
