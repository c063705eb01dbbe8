"""Converts a problem's attributes for oneDNN, and numbers a primitive's arguments."""

import re
from math import prod

from benchpy.backends.onednn.descriptors import TYPES, describe
from benchpy.backends.onednn.library import Handle, Library
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported

# In the order of dnnl_alg_kind_t.
_PLAIN = (
    *("relu", "tanh", "elu", "square", "abs", "sqrt", "linear", "soft_relu", "hardsigmoid"),
    *("logistic", "exp", "gelu_tanh", "swish", "log", "clip", "clip_v2", "pow", "gelu_erf"),
    *("round", "mish", "hardswish"),
)
_FROM_DST = ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
_BINARY = ("add", "mul", "max", "min", "div", "sub", "ge", "gt", "le", "lt", "eq", "ne", "select")
ALGORITHMS = {name: 0x20 + i for i, name in enumerate(_PLAIN)}
ALGORITHMS |= {f"{name}_dst": 0x100 + i for i, name in enumerate(_FROM_DST)}
ALGORITHMS |= {name: 0x1FFF0 + i for i, name in enumerate(_BINARY)}

_ARGUMENTS = {
    **{"src": 1, "src_layer": 1, "src_add": 2, "src_iter": 2, "src_iter_c": 3, "attention": 4},
    **{"src0": 1, "src1": 2, "condition": 3},
    **{"dst": 17, "dst_layer": 17, "dst_iter": 18, "dst_iter_c": 19},
    **{"weights": 33, "wei": 33, "weights_layer": 33, "weights_iter": 34, "bias": 41},
    **{"weights_peephole": 35, "weights_projection": 36},
}
_ARGUMENTS |= {f"diff_{name}": 128 + number for name, number in _ARGUMENTS.items()}
_ARGUMENTS |= {"mean": 49, "variance": 50, "scale": 51, "shift": 52}
_ARGUMENTS |= {"diff_scale": 255, "diff_shift": 256, "workspace": 64, "scratchpad": 80}
_MULTIPLE_SRC, _POST_OP_STEP = 1024, 32768
_KINDS = {"scales": 4096, "zero_points": 8192}
_FPMATH = ("strict", "bf16", "f16", "any", "tf32")
_ACCUMULATION = ("strict", "relaxed", "any", "s32", "f32", "f16")
_LIBRARY_SCRATCHPAD, _USER_SCRATCHPAD = 0, 1


class PrimitiveAttributes:
    """A dnnl_primitive_attr_t. Unless told otherwise it asks for user scratch, which is guarded."""

    def __init__(self, library: Library, problem: Problem | None = None) -> None:
        self._library = library
        self.handle = library.create("primitive_attr_create", destroy="primitive_attr_destroy")
        self.set("scratchpad_mode", _USER_SCRATCHPAD)
        # The descriptors of arguments for which the library keeps none.
        self.descs: dict[str, Handle] = {}
        self._operand_arguments: dict[str, int] = {}
        self.applies_to_weights_reorder = False
        if problem:
            self._set_from(problem)

    def set(self, what: str, *values: object) -> None:
        if not hasattr(self._library.lib, f"dnnl_primitive_attr_set_{what}"):
            raise Unsupported(f"Case not supported: this oneDNN has no attribute {what}")
        self._library.call(f"primitive_attr_set_{what}", self.handle, *values)

    def argument(self, name: str) -> int:
        if numbered := re.fullmatch("(?:msrc|src_)([0-9]+)", name):
            return _MULTIPLE_SRC + int(numbered[1])
        return self._operand_arguments.get(name) or _ARGUMENTS[name]

    def _set_from(self, problem: Problem) -> None:
        if problem.attributes.rounds_down:
            raise Unsupported("oneDNN no longer rounds down")
        if problem.attributes.scratchpad_choice == "library":
            self.set("scratchpad_mode", _LIBRARY_SCRATCHPAD)
        if problem.attributes.deterministic:
            self.set("deterministic", 1)
        if problem.attributes.acc_mode != "strict":
            self.set("accumulation_mode", _ACCUMULATION.index(problem.attributes.acc_mode))
        if problem.attributes.fpmath.endswith(":true"):
            self.set("fpmath_mode_v2", _FPMATH.index(problem.fpmath), 1)
        elif problem.fpmath != "strict":
            self.set("fpmath_mode", _FPMATH.index(problem.fpmath))
        for name, operand in problem.operands.items():
            if operand.kind in _KINDS:
                tensor, dtype = self.argument(operand.argument), operand.spec.dtype
                if operand.groups or dtype not in ("f32", "s32"):
                    groups = operand.block[-2:] if operand.groups else ()
                    self.set(operand.kind, tensor, operand.mask, len(groups), groups, TYPES[dtype])
                else:
                    self.set(f"{operand.kind}_mask", tensor, operand.mask)
                self._operand_arguments[name] = _KINDS[operand.kind] | tensor
                flat = operand.spec._replace(shape=(prod(operand.spec.shape),))
                self.descs[name] = describe(self._library, flat)
        if problem.post_ops:
            self.set("post_ops", self._post_ops(problem))

    def _post_ops(self, problem: Problem) -> Handle:
        library = self._library
        chain = library.create("post_ops_create", destroy="post_ops_destroy")
        for number, step in enumerate(problem.post_ops, 1):
            operand = problem.operands.get(step.operand)
            if step.kind == "sum":
                is_same = step.dtype == problem.tensors()["dst"].dtype
                dtype = 0 if is_same else TYPES[step.dtype]
                library.call("post_ops_append_sum", chain, step.alpha, step.beta, dtype)
            elif not operand:
                parameters = (ALGORITHMS[step.kind], step.alpha, step.beta)
                library.call("post_ops_append_eltwise", chain, *parameters)
            elif step.kind == "prelu":
                library.call("post_ops_append_prelu", chain, operand.mask)
                self.descs[step.operand] = describe(library, operand.spec._replace(tag="axb"))
                self._operand_arguments[step.operand] = number * _POST_OP_STEP | _ARGUMENTS["wei"]
            else:
                names = [step.operand, step.condition] if step.condition else [step.operand]
                descs = (describe(library, problem.operands[each].spec) for each in names)
                function = "post_ops_append_binary" + ("_v2" if step.condition else "")
                library.call(function, chain, ALGORITHMS[step.kind], *descs)
                for source, name in enumerate(names, _ARGUMENTS["src_add"]):
                    self._operand_arguments[name] = number * _POST_OP_STEP | source
        return chain
