"""What the name of a back end says."""


def users_file(name: str) -> tuple[str, str | None]:
    """The path and the text of `FILE.py` or `FILE.py@TEXT`. Any other name has an empty path."""
    stem, at, text = name.partition(".py@")
    if at:
        return f"{stem}.py", text
    return name if name.endswith(".py") else "", None


def is_users_file(name: str) -> bool:
    return bool(users_file(name)[0])
