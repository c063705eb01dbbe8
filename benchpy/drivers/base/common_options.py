"""Declarations of the options that many drivers have."""

from dataclasses import field

from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import Option, option
from benchpy.grammar.values import FIXED_TAG, TAG, Grammar, choice, integer, per_tensor
from benchpy.tensors import tags


def attribute_options() -> Attributes:
    """Declare the place of the attribute options in a driver's loop order."""
    return field(default=Attributes(), metadata={Option: Attributes})


def size_option(key: str, meaning: str = "") -> int:
    """Declare an option such as `--mb`, which overrides one size of the descriptor.

    The field is named KEY_override. Its value goes into the shape, so it is not printed or
    compared.
    """
    help = f"Replaces the descriptor's {meaning or key} unless 0."
    return option(integer(), 0, help, key, printed=False)


def tag_option(default: str, tensor: str, always_printed: bool = False) -> str:
    """Declare a layout. It may be `any`, the back end's choice, only if that is the default."""
    grammar = TAG if default == tags.ANY else FIXED_TAG
    return option(grammar, default, f"The layout of {tensor}.", always_printed=always_printed)


def data_pass_option() -> str:
    """Declare `--dir` for a primitive without weights, whose only gradient is that of the data."""
    aliases = {"fwd_b": "FWD_D", "bwd_w": "BWD_D", "bwd_wb": "BWD_D", "bwd_dw": "BWD_D"}
    return option(choice("FWD_D", "FWD_I", "BWD_D", aliases=aliases), "FWD_D", "The pass.")


def norm_pass_option() -> str:
    """Declare `--dir` for a normalization. BWD_DW adds the gradients of scale and shift."""
    aliases = {"fwd_b": "FWD_D", "bwd_w": "BWD_DW", "bwd_wb": "BWD_DW"}
    passes = choice("FWD_D", "FWD_I", "BWD_D", "BWD_DW", aliases=aliases)
    return option(passes, "FWD_D", "The pass.")


def operand_tags_option(*tensors: str) -> tuple[str, ...]:
    """Declare the layouts of two inputs. The back end may choose that of the second."""
    both = per_tensor(TAG, *tensors)

    def read(text: str) -> tuple[str, ...]:
        FIXED_TAG.read(text.partition(":")[0])
        return both.read(text)

    return option(Grammar(both.form, read, both.show), ("abx", tags.ANY), "The inputs' layouts.")
