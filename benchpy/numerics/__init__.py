"""How far a result may be off: error bounds, and how attributes and rounding change them."""
