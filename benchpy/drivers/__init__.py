"""The primitives. A driver is a subclass of `Problem`, listed here."""

from benchpy.drivers.base.problem import Problem
from benchpy.drivers.binary import Binary
from benchpy.drivers.bnorm import Bnorm
from benchpy.drivers.concat import Concat
from benchpy.drivers.conv import Conv
from benchpy.drivers.deconv import Deconv
from benchpy.drivers.eltwise import Eltwise
from benchpy.drivers.gnorm import Gnorm
from benchpy.drivers.ip import Ip
from benchpy.drivers.lnorm import Lnorm
from benchpy.drivers.lrn import Lrn
from benchpy.drivers.matmul import Matmul
from benchpy.drivers.pool import Pool
from benchpy.drivers.prelu import Prelu
from benchpy.drivers.reduction import Reduction
from benchpy.drivers.reorder import Reorder
from benchpy.drivers.resampling import Resampling
from benchpy.drivers.rnn import Rnn
from benchpy.drivers.sdpa import Sdpa
from benchpy.drivers.shuffle import Shuffle
from benchpy.drivers.softmax import Softmax
from benchpy.drivers.sum import Sum

DRIVERS: dict[str, type[Problem]] = {
    each.driver: each
    for each in (
        *(Conv, Pool, Lrn, Bnorm, Eltwise, Rnn, Reorder),
        *(Deconv, Ip, Softmax, Shuffle, Concat, Sum, Matmul, Sdpa),
        *(Lnorm, Gnorm, Binary, Reduction, Prelu, Resampling),
    )
}
