"""Checking and timing. `runner` decides, `supervisor` keeps workers alive, `worker` computes."""

# The version of what a worker and its supervisor say to each other.
PROTOCOL = 1
