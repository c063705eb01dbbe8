"""The pieces with which a driver declares its options, values, descriptors and attributes."""
