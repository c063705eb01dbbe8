"""Restores the decimal points of a line that was logged in a locale with decimal commas."""

import re

# A fraction is told from the next field, which may be sizes such as 2x3, by what follows it.
_NUMBER = r"-?[0-9.]+(?:,[0-9]+(?=[:+;' e]|,[a-z,]|,[0-9]+x))?(?:e[-+][0-9]+)?"
_PARAMETERS = re.compile(
    rf"(?:eltwise_\w+|sum|oscale|alpha|beta)(?::{_NUMBER})+"
    # The beta of lrn ends its descriptor, and so the time follows it.
    r"|beta0,[0-9]+|beta[0-9]+,[0-9]+(?=,[0-9]+,[0-9])"
)


def in_parameters(text: str) -> str:
    return _PARAMETERS.sub(lambda found: found[0].replace(",", "."), text)


def in_time(text: str) -> str:
    return re.sub("^([0-9]+),(?=[0-9])", r"\1.", text)
