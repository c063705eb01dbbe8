"""What a supervisor and a worker say to each other. Each message is one line of JSON.

With `native@PYTHON` the two ends are different versions of benchpy. So a change may add fields
with defaults to `CaseRequest` or to a reply, or add requests that the greeting announces. Any other
change must raise `PROTOCOL`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, get_args

import msgspec
import numpy as np

from benchpy.results.result import Evidence, Verdict

PROTOCOL = 1

T = TypeVar("T")

# Replies.


@dataclass(frozen=True)
class Greeting:
    """What a worker says first: that its back end is loaded, or the `error` if it is not."""

    protocol: int = 0
    isa: str = ""
    isas: list[str] = field(default_factory=list)
    description: str = ""
    # The threads that its kernels will use, if the back end cannot use as many as were asked for.
    threads: int | None = None
    error: str | None = None
    # The fields of each `Declaration` in a user's file, by the name of its driver or op.
    declarations: Mapping[str, Sequence[Sequence[Any]]] = field(default_factory=dict)
    # The shared libraries that it has loaded, as the column of that name lists them.
    libraries: str = ""


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a case stands after a request."""

    verdict: Verdict
    # Milliseconds per call.
    samples: list[float] = msgspec.field(default_factory=list)
    # For a pass of a net: whether it left values that later passes can work on, the problems that
    # it runs, and the least time that the reorders among them took.
    goes_on: bool = False
    calls: list[str] = msgspec.field(default_factory=list)
    reorder_ms: float = 0.0
    # The pass that failed while the net's step was timed.
    pass_: int | None = msgspec.field(default=None, name="pass")
    # Set if the worker can run no further case, because a fault has ended its use of the GPU.
    must_restart: bool = False
    # Set if it has looked again at which libraries are loaded.
    libraries: str | None = None


@dataclass(frozen=True)
class Dumped:
    # A line that says where the dump is, or why there is none.
    note: str


@dataclass(frozen=True)
class Gpu:
    name: str = ""
    error: str | None = None


@dataclass(frozen=True)
class PeakRates:
    gflops: float
    # One for each size of copy.
    gbps: list[float]


@dataclass(frozen=True)
class Staleness:
    is_stale: bool


# Requests.


class Request(Generic[T]):
    """A subclass names its method on the wire, and its reply as the type argument."""

    method: ClassVar[str]
    reply_type: ClassVar[type[Any]]
    by_method: ClassVar[dict[str, type["Request[Any]"]]] = {}

    def __init_subclass__(cls) -> None:
        (cls.reply_type,) = get_args(cls.__orig_bases__[0])  # type: ignore[attr-defined]
        Request.by_method[cls.method] = cls


@dataclass(frozen=True)
class CaseRequest:
    """What a worker needs to know of a case."""

    words: list[str]
    seed: int
    fills: list[str]
    # The option that filters implementations, and the names that it lists.
    impl_filter: tuple[str, tuple[str, ...]]
    engine: str
    cold_cache: str
    # Where to save the tensors if the case fails; empty for nowhere.
    dump: str
    atol: float = 0.0
    rtol: float = 0.0
    # After timing, the outputs of further calls are checked one by one for up to this long.
    recheck_seconds: float = 0.0
    # From an earlier run of the case. With it, a mode that only times checks its calls too.
    evidence: Evidence = Evidence()


@dataclass(frozen=True)
class Start(Request[Progress]):
    """Run a case as its mode says. If it is timed, `TakeSamples` and then `Finish` follow."""

    method = "start"
    case: CaseRequest
    mode: str
    timed: bool


@dataclass(frozen=True)
class TakeSamples(Request[Progress]):
    method = "sample"
    seconds: float
    most: int
    warm_up: bool
    batches: bool


@dataclass(frozen=True)
class Finish(Request[Progress]):
    method = "finish"


@dataclass(frozen=True)
class StartNet(Request[Progress]):
    """`AddPass` follows for each pass; for a timed net, then `TakeNetSamples` and `FinishPass`."""

    method = "net.start"
    # Each layer's words, and whether it takes its input in whatever layout that has.
    layers: list[tuple[list[str], bool]]
    seed: int
    checks: bool


@dataclass(frozen=True)
class AddPass(Request[Progress]):
    method = "net.add"
    case: CaseRequest


@dataclass(frozen=True)
class TakeNetSamples(TakeSamples):
    method = "net.sample"


@dataclass(frozen=True)
class FinishPass(Request[Progress]):
    """The reply has the pass's milliseconds in each step."""

    method = "net.finish"
    number: int
    case: CaseRequest


@dataclass(frozen=True)
class DumpInputs(Request[Dumped]):
    """Save the data set on which a case killed the previous worker."""

    method = "dump_inputs"
    case: CaseRequest
    fill: str
    number: int


@dataclass(frozen=True)
class FindGpu(Request[Gpu]):
    method = "find_gpu"
    index: int


@dataclass(frozen=True)
class MeasureMachine(Request[PeakRates]):
    method = "measure_machine"
    copy_bytes: list[int]


@dataclass(frozen=True)
class MeasureGpu(Request[PeakRates]):
    """The peak is that of products in PyTorch's `dtype`. This is never sent to another benchpy."""

    method = "measure_gpu"
    index: int
    dtype: str
    copy_bytes: list[int]


@dataclass(frozen=True)
class CheckSources(Request[Staleness]):
    """Has a file changed since the worker loaded it? This is never sent to another benchpy."""

    method = "check_sources"


def encoded(message: object) -> bytes:
    """Python's json writes the text, because an error ratio may be infinite or NaN."""
    value = [message.method, message] if isinstance(message, Request) else message
    return json.dumps(msgspec.to_builtins(value, enc_hook=np.generic.item)).encode() + b"\n"


def read_request(line: bytes) -> Request[Any]:
    method, arguments = json.loads(line)
    request: Request[Any] = msgspec.convert(arguments, Request.by_method[method])
    return request


def read_reply(kind: type[T], line: bytes) -> T:
    """Raises ValueError if the line is no such reply. Unknown fields are ignored."""
    return msgspec.convert(json.loads(line), kind)
