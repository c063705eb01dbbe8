"""Exposes a problem's tensors to PyTorch, and builds a plan from a function of them."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from math import prod

import numpy as np
import torch
import torch.utils.deterministic

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.epilogue import function_of, require
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.precision import RELAXED_MODES
from benchpy.tensors.dtypes import COMMON_TYPES, FLOATS, Array
from benchpy.tensors.spec import Role
from benchpy.tensors.torch_arrays import from_numpy, to_numpy

Results = Mapping[str, torch.Tensor]

_LEAST_TUNED_OPS = 10**8

warnings.filterwarnings("ignore", "The given NumPy array is not writable")
# Otherwise deterministic mode would fill each new tensor with NaN, inside the timed call.
torch.utils.deterministic.fill_uninitialized_memory = False


def use_engine(problem: Problem, context: Context) -> None:
    torch.set_num_threads(context.threads)
    if context.engine != "cpu":
        # TF32 has as many significand bits as f16, and more than bf16. PyTorch enables it for
        # convolutions by default. If we set the newer `fp32_precision`, a kernel that reads
        # `allow_tf32` would raise.
        cudnn = torch.backends.cudnn
        torch.backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = problem.fpmath != "strict"
        # cuDNN then tries its kernels and keeps the fastest, which is slow for many small problems.
        cudnn.benchmark = problem.ops() >= _LEAST_TUNED_OPS
        cudnn.enabled, cudnn.deterministic = True, False
        may_round_sums = problem.attributes.acc_mode in RELAXED_MODES
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = may_round_sums
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = may_round_sums


class Binding:
    """A problem's tensors as torch tensors, which are views of the guarded buffers."""

    def __init__(
        self,
        problem: Problem,
        context: Context,
        is_composite: bool = False,
        only_moves: bool = False,
        converts: bool = False,
        unread: str = "",
    ) -> None:
        """Raise Unsupported unless PyTorch can run the problem.

        `is_composite`: the primitive takes more than one operator, so it must be f32 or relaxed.
        `only_moves`: it does no arithmetic, so it takes integers too. `converts`: its tensors may
        have different types. `unread` names an input that PyTorch has no use for.
        """
        self._specs = {name: spec for name, spec in problem.tensors().items() if name != unread}
        self._context, self._steps = context, epilogue_steps(problem)
        require(not problem.attributes.rounds_down, "does not round down")
        require(problem.attributes.scratchpad == "library", "allocates its own scratch memory")
        self._is_deterministic = problem.attributes.deterministic
        types = {spec.dtype for name, spec in problem.own_tensors().items() if name != unread}
        every_type = {spec.dtype for spec in self._specs.values()}
        require(every_type <= set(COMMON_TYPES), "has few operators for 8-bit floats and 4 bits")
        require(converts or len(types) == 1, "takes one data type for all tensors")
        require(
            converts or only_moves or types <= set(FLOATS), "has integers only as quantized tensors"
        )
        is_composite |= bool(self._steps or problem.operands)
        may_round = types == {"f32"} or problem.attributes.acc_mode in RELAXED_MODES
        require(may_round or not is_composite, "rounds to 16 bits after each operator")
        sums = (step for step in self._steps if step.kind == "sum")
        require(all(step.dtype in types for step in sums), "does not read dst as another type")
        self.is_gpu = context.engine != "cpu"
        self._tensors: dict[str, torch.Tensor] = {}
        self._inputs: dict[int, torch.Tensor] = {}
        layouts = [spec.layout for spec in self._specs.values()]
        require(not any(each and each.is_blocked for each in layouts), "has no blocked layouts")
        require(all(prod(s.shape) for s in self._specs.values()), "is not run on empty tensors")
        use_engine(problem, context)

    def tensor(self, name: str, preferred: str = "abx") -> torch.Tensor:
        name = self._specs[name].overwrites or name
        if name not in self._tensors:
            tensor = self._tensors[name] = as_torch(
                self._context.on_device(name, preferred).logical()
            )
            if self._specs[name].role.is_filled:
                self._inputs[tensor.data_ptr()] = tensor
        return self._tensors[name]

    def optional(self, name: str) -> torch.Tensor | None:
        return (
            self.tensor(name) if name in self._specs and self._specs[name].role.is_filled else None
        )

    def plan(
        self,
        operator: str,
        compute: Callable[[], Results],
        untimed: Mapping[str, Callable[[Array], Array]] = {},
    ) -> Plan:
        """Build the plan.

        A result in the wrong layout is copied to its tensor in the timed call. `untimed` converts
        the results that PyTorch keeps in another form.
        """
        if self._is_deterministic:
            compute = partial(_deterministically, compute)
        outputs = {name: spec for name, spec in self._specs.items() if spec.role.is_written}
        targets = {
            name: self.tensor(name)
            for name, spec in outputs.items()
            if spec.layout or spec.role is Role.ACCUMULATOR
        }
        latest: dict[str, torch.Tensor] = {}
        handover = self._context.handover
        places = {n: each.data_ptr() for n, each in targets.items() if not outputs[n].overwrites}
        steps = [
            function_of(step, self.optional, len(outputs["dst"].shape)) for step in self._steps
        ]

        def run() -> None:
            latest.clear()
            for place in places.values():
                handover.pop(place, None)
            if handover:
                self._adopt_previous_results()
            latest.update(compute())
            for step in steps:
                latest["dst"] = step(latest["dst"])
            for name, target in targets.items():
                if outputs[name].role is Role.ACCUMULATOR and not steps:
                    latest[name] = target.add_(latest[name])
                elif latest[name] is not target and (
                    outputs[name].overwrites
                    or outputs[name].role.is_filled
                    or not _same_strides(latest[name], target)
                ):
                    latest[name] = target.copy_(latest[name])
                elif name in places:
                    handover[places[name]] = latest[name]

        def download() -> Tensors:
            return {name: untimed.get(name, np.asarray)(to_numpy(latest[name])) for name in outputs}

        return Plan(f"{'cuda' if self.is_gpu else 'cpu'}:{operator}", run, download)

    def _adopt_previous_results(self) -> None:
        """In a net, point each input at the previous operator's result, without a copy."""
        for place, tensor in self._inputs.items():
            if isinstance(given := self._context.handover.get(place), torch.Tensor):
                tensor.data = given.detach().as_strided(tensor.shape, tensor.stride())


def gradients(outputs: Results, inputs: Results, binding: Binding) -> Callable[[], Results]:
    """Return the backward pass of a forward pass that has just run, using autograd.

    The incoming gradient of each output NAME is the problem's tensor diff_NAME.
    """
    seeds = [binding.tensor(f"diff_{name}") for name in outputs]
    ends, leaves, names = [*outputs.values()], [*inputs.values()], [f"diff_{n}" for n in inputs]

    def compute() -> Results:
        found = torch.autograd.grad(ends, leaves, seeds, retain_graph=True)
        return dict(zip(names, found, strict=True))

    return compute


def _deterministically(compute: Callable[[], Results]) -> Results:
    """The mode belongs to the whole process, and so is on for this call only."""
    torch.set_deterministic_debug_mode("error")
    try:
        return compute()
    except RuntimeError as error:
        is_lacking = "does not have a deterministic implementation" in str(error)
        require(not is_lacking, "has no deterministic kernel for it")
        raise
    finally:
        torch.set_deterministic_debug_mode("default")


def _same_strides(first: torch.Tensor, second: torch.Tensor) -> bool:
    steps = zip(first.shape, first.stride(), second.stride(), strict=True)
    return all(size == 1 or one == other for size, one, other in steps)


def as_torch(values: Array | torch.Tensor) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values
    require(values.dtype.name != "float4_e2m1fn", "has no type for a single f4 value")
    return from_numpy(values)
