"""`@benchpy.op`: a reference and its axes, made into a driver."""
