"""Fits the options that a driver has drawn for `fuzz` to what a kernel declares."""

from collections.abc import Mapping

from benchpy.backends.plain.support import Support, is_pass, is_per_source, keyword_of
from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.grammar.options import SameAs


def fitted(
    drawn: Mapping[str, object], support: Support, choices: FuzzChoices
) -> dict[str, object]:
    """Draw each listed option from its list, and set the other limited ones to their defaults."""
    options, copies = dict(drawn), {}
    for option in support.limited:
        keyword = keyword_of(option)
        before = str(options.pop(keyword, ""))
        if option.name in support.listed:
            value = choices.pick(f"declared {keyword}", support.listed[option.name])
        elif is_pass(option) and before.startswith("FWD"):
            value = before
        elif is_per_source(option) and before:
            value = option.default[:1]
        else:
            continue
        if isinstance(value, SameAs):
            copies[keyword] = value.field
            continue
        if is_per_source(option) and len(value) == 1:
            # The drawn value may be what sets the number of sources.
            value *= before.count(":") + 1
        options[keyword] = option.grammar.show(value)
    return options | {keyword: options[field] for keyword, field in copies.items()}
