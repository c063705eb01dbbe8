"""Tensors: data types, format tags, layouts, fills and the memory that holds them."""
