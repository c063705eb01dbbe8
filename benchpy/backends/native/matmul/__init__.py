"""The planner of matrix products."""
