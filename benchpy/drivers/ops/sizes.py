"""The length of an op's axis: a whole number, a name, or arithmetic on those."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchpy.errors import InputError, quoted

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_NAME = re.compile("[A-Za-z]+")
_TERM = r"\(*([A-Za-z]+|[1-9][0-9]{0,8})\)*"
_EXPRESSION = re.compile(rf"{_TERM}(([-+*]|//){_TERM}){{0,50}}")


class Size(NamedTuple):
    # As it was written, without spaces.
    text: str
    # The axes that it names, in lower case, each as often as it occurs.
    axes: tuple[str, ...]
    tree: ast.expr

    @classmethod
    def read(cls, given: str) -> "Size":
        text = re.sub(r"\s*([-+*/()])\s*", r"\1", given.strip())
        try:
            if not _EXPRESSION.fullmatch(text):
                raise SyntaxError
            # The underscore keeps an axis such as IN from being a keyword.
            tree = ast.parse(_NAME.sub(r"_\g<0>", text.lower()), mode="eval").body
        except SyntaxError:
            raise InputError(
                f"{quoted(given.strip())} is not a name of letters, a whole number from 1 up, "
                "or arithmetic on those such as 2*D or B+1"
            ) from None
        return cls(text, tuple(_NAME.findall(text.lower())), tree)

    def of(self, sizes: Mapping[str, int]) -> int:
        """A division by zero gives 0, which is no valid size."""

        def value(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            return sizes[node.id[1:]] if isinstance(node, ast.Name) else int(ast.literal_eval(node))

        try:
            return value(self.tree)
        except ZeroDivisionError:
            return 0
