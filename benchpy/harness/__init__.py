"""Checking and timing. `runner` decides what runs, and a `trial` runs it inside a worker."""
