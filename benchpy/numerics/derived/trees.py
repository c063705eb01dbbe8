"""Arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

from benchpy.numerics.derived.estimate import Estimate


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a change to everything inside nested tuples, lists and dicts."""
    if isinstance(tree, dict):
        return {key: mapped(change, each) for key, each in tree.items()}
    if isinstance(tree, list | tuple) and not isinstance(tree, Estimate):
        return (list if isinstance(tree, list) else tuple)(mapped(change, each) for each in tree)
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found
