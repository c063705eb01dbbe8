"""Whether a model's weights and KV caches are still in a cache when their operators run.

A step reads each of them once. So if they are larger together than the last-level cache, the rest
of the step has evicted each by the time that it is read again.
"""

from collections import Counter
from typing import NamedTuple, Self

from benchpy.devices import machine
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.concat import Concat
from benchpy.drivers.matmul import Matmul
from benchpy.drivers.sdpa import Sdpa
from benchpy.replay.workload import Workload
from benchpy.tensors.spec import Kind

# With at most this many new tokens, attention is decoding, and its keys come from earlier steps.
_MOST_NEW_TOKENS = 16
# Activations, code and conflicts leave about this share of a cache to the weights.
_USABLE_SHARE = 3 / 4
# Only a worker can ask a GPU. This is the L2 cache of an H100.
_GPU_CACHE = 50 << 20


class _Lasting(NamedTuple):
    """What a problem reads that outlives a step."""

    # The value of `--cold-cache` that evicts it.
    cold_cache: str = "none"
    nbytes: int = 0
    # For weights, their number of elements and their type. It is the same in every pass.
    weights: object = None


class Caches(NamedTuple):
    step_bytes: int
    steps: int
    cache_bytes: int
    cache_name: str
    # The user's own `--cold-cache`, which then holds for every problem.
    given: str = ""

    @classmethod
    def of(cls, workload: Workload, is_on_gpu: bool, given: str) -> Self:
        total, weights_calls = 0, Counter[object]()
        for entry in workload.entries.values():
            lasting = _lasting(entry.problem)
            total += entry.calls * lasting.nbytes
            if lasting.weights:
                weights_calls[lasting.weights] += entry.calls
        steps = max(1, workload.steps(weights_calls))
        if is_on_gpu:
            return cls(total // steps, steps, _GPU_CACHE, "a GPU's cache is taken to have", given)
        name = "this machine's last-level cache has"
        return cls(total // steps, steps, machine.last_cache_bytes(), name, given)

    @property
    def are_cold(self) -> bool:
        return self.step_bytes > _USABLE_SHARE * self.cache_bytes

    def words(self, problem: Problem) -> list[str]:
        """The option stays in force, so if any problem has it, all do."""
        if not (self.given or self.are_cold):
            return []
        return [f"--cold-cache={self.given or _lasting(problem).cold_cache}"]

    def __str__(self) -> str:
        if self.given:
            return f"caches: --cold-cache={self.given} holds for every problem, as given"
        step = f"each of {self.steps} steps" if self.steps > 1 else "a step"
        state = "cold" if self.are_cold else "warm"
        return (
            f"caches: weights and KV caches are assumed {state}, because {step} reads "
            f"{self.step_bytes / 2**20:.4g} MiB of them, and {self.cache_name} "
            f"{self.cache_bytes / 2**20:.4g} MiB; --cold-cache overrides that"
        )


def _lasting(problem: Problem) -> _Lasting:
    specs = problem.tensors()
    if isinstance(problem, Sdpa):
        is_decoding = problem.shape.queries <= min(_MOST_NEW_TOKENS, problem.shape.keys - 1)
        keys_and_values = sum(spec.nbytes for spec in list(specs.values())[1:3])
        return _Lasting("all", keys_and_values) if is_decoding else _Lasting()
    if isinstance(problem, Concat):
        # Appending to a KV cache. Attention reads the same bytes, so they count there.
        old, *new = (each[problem.axis] for each in problem.shape.sources)
        appends = len(specs["dst"].shape) == 4 and problem.axis == 2 and len(new) == 1
        return _Lasting("all" if appends and new[0] <= _MOST_NEW_TOKENS < old else "none")
    if isinstance(problem, Matmul) and max(problem.shape.weights[:-2], default=1) > 1:
        # A batch of right factors is that of attention, written out.
        is_decoding = problem.shape.m <= _MOST_NEW_TOKENS
        return _Lasting("wei", specs["weights"].nbytes) if is_decoding else _Lasting()
    weights = [x for x in specs.values() if x.kind is Kind.WEIGHTS and x.role.is_filled]
    nbytes = sum(each.nbytes for each in weights)
    return _Lasting("wei", nbytes, (nbytes, weights[0].dtype)) if weights else _Lasting()
