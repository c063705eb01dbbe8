"""Timing a kernel."""
