"""`benchpy replay`: turns the lines of a oneDNN verbose log into problems."""
