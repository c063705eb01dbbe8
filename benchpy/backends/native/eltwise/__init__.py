"""Planners for eltwise and sum."""
