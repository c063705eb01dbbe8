"""The primitives. A driver is a subclass of `Problem`, listed here."""

from benchpy.drivers.conv import Conv
from benchpy.drivers.pool import Pool
from benchpy.drivers.problem import Problem

DRIVERS: dict[str, type[Problem]] = {each.driver: each for each in (Conv, Pool)}
