"""Planners for the drivers that move data: reorder, concat and shuffle."""
