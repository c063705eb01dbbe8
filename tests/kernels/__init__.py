"""A package of its own, or an installed one of the same name would take its place."""
