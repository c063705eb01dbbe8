"""The primitives. A driver is a subclass of `Problem`, listed here."""

from benchpy.drivers.bnorm import Bnorm
from benchpy.drivers.conv import Conv
from benchpy.drivers.eltwise import Eltwise
from benchpy.drivers.lrn import Lrn
from benchpy.drivers.pool import Pool
from benchpy.drivers.problem import Problem
from benchpy.drivers.reorder import Reorder
from benchpy.drivers.rnn import Rnn

DRIVERS: dict[str, type[Problem]] = {
    each.driver: each for each in (Conv, Pool, Lrn, Bnorm, Eltwise, Rnn, Reorder)
}
