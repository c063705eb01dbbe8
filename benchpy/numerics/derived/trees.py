"""Arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a change to everything inside nested tuples, lists and dicts."""
    if isinstance(tree, dict):
        return {key: mapped(change, each) for key, each in tree.items()}
    if isinstance(tree, list):
        return [mapped(change, each) for each in tree]
    if isinstance(tree, tuple):
        parts = (mapped(change, each) for each in tree)
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | list | tuple):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [leaf for each in parts for leaf in leaves(each)]
    return [tree]


def named(result: Any) -> dict[str, Any]:
    """A single result is dst. Several have their keys, or their places, as names."""
    if isinstance(result, dict):
        found: dict[str, Any] = {}
        for key, each in result.items():
            if isinstance(each, dict | list | tuple):
                found |= {f"{key}_{n}": leaf for n, leaf in enumerate(leaves(each))}
            else:
                found[str(key)] = each
    elif isinstance(result, list | tuple):
        found = {f"result_{n}": each for n, each in enumerate(leaves(result))}
    else:
        return {"dst": result}
    return {name: each for name, each in found.items() if each is not None}
