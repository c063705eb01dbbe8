"""What runs and comparisons find, as plain values."""
