"""Reproduces the figures in docs/performance.md."""
