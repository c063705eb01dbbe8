"""A function with example arguments as a problem, for `verify`, `benchmark` and `eval`."""
