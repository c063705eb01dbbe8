"""The planner for pool."""
