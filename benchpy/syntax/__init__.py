"""benchdnn's command-line language: parses arguments into problems, and prints them back."""
