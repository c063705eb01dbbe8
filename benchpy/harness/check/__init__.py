"""Checking a kernel's outputs against the reference."""
