"""benchdnn's language: from words to problems, and back."""
