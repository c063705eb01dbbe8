"""Planners for conv, deconv and ip."""
