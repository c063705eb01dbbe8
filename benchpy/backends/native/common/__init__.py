"""What the planners of all families use."""
