"""Kernels for GPUs, in Triton. `backends/triton` chooses their blocks and launches them.

A kernel is compiled for each problem, so sizes are constants: a division by one is cheap, and the
compiler sees which accesses it can vectorise. Values of any type are converted to f32 on loading.
An optional tensor that the problem lacks is None.
"""
