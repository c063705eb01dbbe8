"""Checking and timing. `runner` decides, `supervisor` keeps workers alive, `worker` computes."""
