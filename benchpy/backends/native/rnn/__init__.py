"""Planners for rnn."""
