"""`benchpy eval`: solutions of the problems of other harnesses."""
