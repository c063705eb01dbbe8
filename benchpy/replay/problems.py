"""Translates a logged call into the problem that does the same work."""

import re
from collections.abc import Callable
from typing import NamedTuple

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, quoted
from benchpy.grammar.values import MOST_SOURCES, integer
from benchpy.replay.attributes import attribute_options, function
from benchpy.replay.lines import Call, Memory
from benchpy.replay.logged import Logged, Options
from benchpy.syntax.job import read_problem
from benchpy.tensors import tags

_BNORM_BITS = {1: "G", 2: "CH", 4: "R"}
_COMPENSATIONS = {"s8m": "s8s8_comp", "zpm": "zp_comp"}
_OLDEST_RNN = re.compile(r"l(\d+)d(\d+)mb(\d+)t(\d+)_ic\d+sc(\d+)oc\d+_wi(\d+)ws(\d+)")
_RNN_DIRECTION = re.compile("_?(?:uni|bi)directional_")


class Translation(NamedTuple):
    problem: Problem
    # The values that were assumed because the log omits them.
    assumptions: tuple[str, ...]


def translate(call: Call) -> Translation:
    """Translate a call. If no problem matches it, raise InputError with the reason."""
    if call.kind.removesuffix("_v2") not in _KINDS:
        raise InputError(f"benchpy has no driver for {quoted(call.kind)}")
    driver, describe = _KINDS[call.kind.removesuffix("_v2")]
    logged = Logged(call)
    options = describe(logged) | attribute_options(call)
    words = (f"--{name}={text}" for name, text in options.items() if text)
    problem = read_problem([f"--{driver}", *words, logged.descriptor], validates=True)
    return Translation(problem, tuple(dict.fromkeys(logged.assumptions)))


def _weighted(logged: Logged) -> Options:
    tensors = [logged.memory(*names) for names in (["src"], ["wei", "weights"], ["dst"])]
    bias, direction = logged.find("bia", "bias"), logged.direction
    bias_type = logged.type_of(bias) if bias else ""
    if bias_type == "f32" and direction in ("FWD_D", "BWD_W"):
        direction, bias_type = "FWD_B" if direction == "FWD_D" else "BWD_WB", ""
    is_conv = logged.call.kind == "convolution"
    layouts = [logged.chosen_tag(each, is_conv) for each in tensors]
    options = {"dir": direction, "dt": ":".join(map(logged.type_of, tensors)), "bia-dt": bias_type}
    # v0 logs no types. It also logs g1 for an ungrouped convolution, and counts an ip's pixels as
    # channels.
    if not tensors[0].dtype:
        logged.drop_unit_height(tensors[0])
        logged.descriptor = logged.descriptor.replace("_g1ic", "_ic")
        layouts[0] = layouts[0] if "kw" in logged.descriptor else tags.ANY
    if algorithm := logged.parameters.get("alg", ""):
        options["alg"] = algorithm.rpartition("_")[2].replace("winograd", "wino")
    if is_conv and "" in layouts:
        strides = ("" if tag else each.strides for each, tag in zip(tensors, layouts, strict=True))
        options["strides"] = ":".join(strides)
    return options | dict(zip(("stag", "wtag", "dtag"), layouts, strict=True))


def _matmul(logged: Logged) -> Options:
    """Older versions add the shape of dst, and the oldest write the sizes as b2m3n4k5."""
    if keyed := re.fullmatch("(?:b([0-9]+))?m([0-9]+)n([0-9]+)k([0-9]+)", logged.descriptor):
        batch, m, n, k = f"{keyed[1]}x" if keyed[1] else "", *keyed.groups()[1:]
        logged.descriptor = f"{batch}{m}x{k}:{batch}{k}x{n}"
    logged.descriptor = ":".join(logged.descriptor.split(":")[:2])
    tensors, bias = [logged.memory(name) for name in ("src", "wei", "dst")], logged.find("bia")
    layouts = [logged.chosen_tag(each, takes_strides=True) for each in tensors]
    strides = ["" if tag else each.strides for each, tag in zip(tensors, layouts, strict=True)]
    options = dict(zip(("stag", "wtag", "dtag"), layouts, strict=True)) | {
        "dt": ":".join(map(logged.type_of, tensors)),
        "strides": ":".join(strides) if any(strides) else "",
        "runtime_dims_masks": logged.parameters.get("runtime_dims_masks", ""),
    }
    if not bias:
        return options
    return options | {"bia-dt": bias.dtype, "bia_mask": bias.extras.partition("_mask")[2]}


def _sdpa(logged: Logged) -> Options:
    tensors = [logged.memory(name) for name in ("query", "key", "val", "dst")]
    given, buffer = logged.parameters.get("msk", ""), logged.find("msk")
    mask = given.replace(":", "_") if given.startswith("causal") else ""
    if buffer:
        mask = "buffer_1d" if given == "1d" else "buffer_2d"
        logged.assumptions.append("one mask for all heads of sdpa")
    return dict(zip(("qtag", "ktag", "vtag", "dtag"), map(logged.tag_of, tensors), strict=True)) | {
        "dir": "BWD_D" if logged.call.prop.startswith("backward") else "",
        "dt": ":".join(map(logged.type_of, tensors)),
        "mask": mask,
        "mdt": buffer.dtype if buffer else "",
        "scale": logged.parameters.get("scl", "").partition(":")[0],
    }


def _pool(logged: Logged) -> Options:
    src, dst = logged.memory("src", "data"), logged.memory("dst", "data")
    logged.drop_unit_height(src)
    algorithm = re.sub("avg$", "avg_np", logged.parameter("alg"))
    types = f"{logged.type_of(src)}:{logged.type_of(dst)}"
    return logged.one_layout("src", "data") | {"dt": types, "alg": algorithm}


def _lrn(logged: Logged) -> Options:
    omitted = "alpha and k" if "ls" in logged.descriptor else "size, alpha, beta and k"
    logged.assumptions.append(f"the default {omitted} of lrn")
    algorithm = logged.parameter("alg").removeprefix("lrn_").partition("_")[0]
    return logged.one_layout("data", "src") | {"alg": algorithm}


def _bnorm(logged: Logged) -> Options:
    logged.assumptions.append("the default eps of bnorm")
    flags, strides = logged.parameters.get("flags", ""), logged.memory("data", "src").strides
    if flags.isdigit():
        bits = integer(0, sum(_BNORM_BITS)).read(flags)
        flags = "".join(letters for bit, letters in _BNORM_BITS.items() if bits & bit)
    options = logged.one_layout("data", "src", takes_strides=True)
    return options | {"flags": flags, "strides": strides and f"{strides}:{strides}"}


def _normalization(logged: Logged) -> Options:
    logged.assumptions.append("the default eps of lnorm and gnorm")
    src = logged.memory("src", "data")
    dst = logged.find("dst", "data") or src
    options = {
        "dir": logged.direction,
        "dt": f"{logged.type_of(src)}:{logged.type_of(dst)}",
        "tag": f"{logged.tag_of(src)}:{'any' if dst.tag == src.tag else logged.tag_of(dst)}",
        "flags": logged.parameters.get("flags", ""),
    }
    if logged.call.kind == "group_normalization":
        return options | {"tag": options["tag"].removesuffix(":any")}
    statistics, parameter = logged.find("stats"), logged.find("scale", "shift")
    return options | {
        "stat_tag": logged.chosen_tag(statistics) if statistics else "",
        "ss_dt": parameter.dtype if parameter else "",
    }


def _binary(logged: Logged) -> Options:
    """A select also logs its condition, and older versions the shape of dst."""
    logged.descriptor = ":".join(re.split("[: ]", logged.descriptor)[:2])
    sources, dst = (
        [each for each in logged.memories if each.name == "src"][:2],
        logged.memory("dst"),
    )
    if len(sources) < 2:
        raise InputError("the line describes no second src")
    tensors = [*sources, dst]
    layouts = [logged.tag_of(each, takes_strides=True) for each in tensors]
    strides = ["" if tag else each.strides for each, tag in zip(tensors, layouts, strict=True)]
    return {
        "sdt": ":".join(each.dtype for each in sources),
        "ddt": dst.dtype,
        "stag": f"{layouts[0] or 'abx'}:{layouts[1] or tags.ANY}",
        "dtag": "" if dst.was_any else layouts[2],
        "strides": ":".join(strides) if any(strides) else "",
        "alg": logged.parameter("alg"),
    }


def _reduction(logged: Logged) -> Options:
    src, dst = logged.memory("src"), logged.memory("dst")
    options = {"sdt": src.dtype, "ddt": dst.dtype, "stag": logged.tag_of(src)}
    options |= {"dtag": "" if dst.was_any else logged.tag_of(dst), "alg": logged.parameter("alg")}
    names = ("p", "eps") if "norm" in options["alg"] else ()
    return options | {name: logged.parameter(name) for name in names}


def _prelu(logged: Logged) -> Options:
    src, weights = logged.memory("data", "src"), logged.memory("wei")
    stag = f"{logged.tag_of(src)}:{logged.chosen_tag(weights)}"
    return {"dir": logged.direction, "sdt": f"{src.dtype}:{weights.dtype}", "stag": stag}


def _resampling(logged: Logged) -> Options:
    src, dst = logged.memory("src"), logged.memory("dst")
    options = {"dir": logged.direction, "sdt": src.dtype, "ddt": dst.dtype}
    return options | {"tag": logged.tag_of(src), "alg": logged.parameter("alg")}


def _eltwise(logged: Logged) -> Options:
    logged.rewrite_as_dimensions()
    name, *numbers = logged.parameter("alg").split(":")  # v1.0 logs alpha and beta after the name.
    given = dict(zip(("alpha", "beta"), numbers, strict=False)) | logged.parameters
    if "alpha" not in given:
        logged.assumptions.append("an alpha of 0 for relu, and of 1 for other functions")
    alpha = given.get("alpha", "0" if name == "eltwise_relu" else "1")
    found = function(name, alpha, given.get("beta", "0"))
    return logged.one_layout("data", "src") | dict(
        zip(("alg", "alpha", "beta"), found, strict=True)
    )


def _softmax(logged: Logged) -> Options:
    logged.rewrite_as_dimensions()
    src, dst = logged.memory("src", "data", "dst"), logged.memory("dst", "data")
    if "axis" not in logged.parameters:
        logged.assumptions.append("the axis 1 for softmax")
    algorithm = logged.parameters.get("alg", logged.call.kind)
    stag, dtag = logged.tag_of(src), logged.tag_of(dst)
    return {
        "dir": logged.direction,
        "sdt": logged.type_of(src),
        "ddt": logged.type_of(dst),
        "stag": stag,
        "dtag": "" if dst.was_any or dtag == stag else dtag,
        "alg": algorithm.replace("_accurate_", "_"),
        "axis": logged.parameters.get("axis", ""),
    }


def _shuffle(logged: Logged) -> Options:
    group = logged.parameters.get("group_size") or logged.parameter("group")
    return logged.one_layout("data", "src") | {"axis": logged.parameter("axis"), "group": group}


def _reorder(logged: Logged) -> Options:
    src, dst = logged.memory("src"), logged.memory("dst")
    flags = re.findall(f":({'|'.join(_COMPENSATIONS)})([0-9]+)", dst.extras)
    if dst.tag.endswith("_s8s8"):
        flags = [("s8m", "3" if dst.tag[0] in "gG" else "1")]
    return {
        "sdt": src.dtype,
        "ddt": dst.dtype,
        "stag": logged.tag_of(src, takes_strides=True),
        "dtag": logged.tag_of(dst, takes_strides=True),
        "strides": f"{src.strides}:{dst.strides}" if src.strides or dst.strides else "",
        "oflag": "+".join(f"{_COMPENSATIONS[kind]}:{mask}" for kind, mask in flags),
    }


def _multi_input(logged: Logged) -> tuple[list[Memory], Options]:
    """Return the sources of a sum or concat, and the options that both drivers share.

    v0 describes only the first source, and gives the number of sources.
    """
    sources, dst = [each for each in logged.memories if each.name == "src"], logged.memory("dst")
    if len(sources) <= 1:
        count = integer(1, MOST_SOURCES).read(logged.parameters.get("num", "1"))
        sources = [logged.memory("src")] * count
    stag, dtag = ":".join(map(logged.tag_of, sources)), logged.tag_of(dst)
    return sources, {"stag": stag, "ddt": dst.dtype, "dtag": tags.ANY if dst.was_any else dtag}


def _sum(logged: Logged) -> Options:
    logged.assumptions.append("scales of 1 for sum")
    sources, options = _multi_input(logged)
    return options | {"sdt": ":".join(each.dtype for each in sources)}


def _concat(logged: Logged) -> Options:
    sources, options = _multi_input(logged)
    logged.descriptor = logged.descriptor.partition(" ")[0]  # Some versions add the result's shape.
    if ":" not in logged.descriptor and sources[1:]:
        logged.assumptions.append("near-equal sources along axis 1 for concat")
        parts = re.fullmatch("([0-9]+)x([0-9]+)(.*)", logged.descriptor)
        if not parts:
            raise InputError("the line gives no shapes of the sources")
        count, total = len(sources), integer().read(parts[2])
        shapes = (f"{parts[1]}x{(total + number) // count}{parts[3]}" for number in range(count))
        logged.descriptor = ":".join(shapes)
    return options | {"sdt": sources[0].dtype, "axis": logged.parameters.get("axis", "")}


def _rnn(logged: Logged) -> Options:
    given = logged.parameters
    # Up to v1.0 the direction is part of the algorithm's name.
    named = logged.parameter("alg") + given.get("direction", "")
    cell, direction, *_ = *_RNN_DIRECTION.split(named), ""
    if oldest := _OLDEST_RNN.fullmatch(logged.descriptor):
        layers, directions, mb, steps, dhc, slc, sic = oldest.groups()
        logged.descriptor = f"l{layers}t{steps}mb{mb}sic{sic}slc{slc}dhc{dhc}"
        direction = "left2right" if directions == "1" else "concat"
    # dlc follows from the other sizes. Versions that log it use dic for today's dhc.
    if "dlc" in logged.descriptor:
        logged.descriptor = logged.descriptor.partition("dlc")[0].replace("dic", "dhc")
    is_vanilla = cell == "vanilla_rnn"
    activation = given.get("activation", "").removeprefix("eltwise_") if is_vanilla else ""
    if is_vanilla and activation in ("", "relu"):
        logged.assumptions.append("the rnn driver's relu for a vanilla cell")
    options = {
        "prop": logged.direction,
        "alg": cell.replace("gru_linear_before_reset", "lbr_gru"),
        "direction": direction,
        "activation": activation,
        "flags": given.get("flags", ""),
        "with-peephole": "true" if logged.find("wei_peephole") else "",
        "with-projection": "true" if logged.find("wei_proj") else "",
    }
    if not logged.find("src_layer"):
        logged.assumptions.append("f32 where no type is logged")
        return options
    tensors = [logged.memory(name) for name in ("src_layer", "wei_layer", "dst_layer")]
    return options | {"cfg": _rnn_types(logged), "tag": ":".join(map(logged.chosen_tag, tensors))}


def _rnn_types(logged: Logged) -> str:
    src, dst = (logged.memory(name).dtype for name in ("src_layer", "dst_layer"))
    if src in ("u8", "s8"):
        state = logged.memory("src_iter", "dst_iter", "src_layer").dtype
        return state + src + state + dst
    bias = logged.memory("bias", "src_layer").dtype
    return src if bias == src else src + bias


# Maps the log's name for a primitive to its driver and the function that reads its options.
_KINDS: dict[str, tuple[str, Callable[[Logged], Options]]] = {
    "convolution": ("conv", _weighted),
    "deconvolution": ("deconv", _weighted),
    "inner_product": ("ip", _weighted),
    "matmul": ("matmul", _matmul),
    "sdpa": ("sdpa", _sdpa),
    "pooling": ("pool", _pool),
    "lrn": ("lrn", _lrn),
    "batch_normalization": ("bnorm", _bnorm),
    "layer_normalization": ("lnorm", _normalization),
    "group_normalization": ("gnorm", _normalization),
    "binary": ("binary", _binary),
    "reduction": ("reduction", _reduction),
    "prelu": ("prelu", _prelu),
    "resampling": ("resampling", _resampling),
    "eltwise": ("eltwise", _eltwise),
    "softmax": ("softmax", _softmax),
    "logsoftmax": ("softmax", _softmax),
    "shuffle": ("shuffle", _shuffle),
    "reorder": ("reorder", _reorder),
    "sum": ("sum", _sum),
    "concat": ("concat", _concat),
    "rnn": ("rnn", _rnn),
}
