"""Planners for bnorm, lrn and softmax."""
