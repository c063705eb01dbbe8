"""`benchpy replay`: from the lines of a oneDNN verbose log to problems."""
