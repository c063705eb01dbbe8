"""Bundled batch files, one folder per driver."""
