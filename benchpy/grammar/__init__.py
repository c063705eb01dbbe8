"""What a driver declares its command line with: options, values, descriptors and attributes."""
