"""What a driver is built from."""
