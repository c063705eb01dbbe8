"""Reads the tensors of a logged call, and records what is assumed where the log omits it."""

import re

from benchpy.errors import InputError, quoted
from benchpy.replay.lines import Call, Memory
from benchpy.tensors import tags

Options = dict[str, str]

_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}


class Logged:
    def __init__(self, call: Call) -> None:
        self.call, self.memories = call, Memory.all_of(call)
        self.parameters, self.descriptor = call.parameters(), call.descriptor.strip()
        self.assumptions: list[str] = []
        if call.on_gpu:
            self.assumptions.append("the engine of this run for a call on a GPU")
        if not re.fullmatch(r"[0-9a-z][-+0-9a-z_.: ]*", self.descriptor):
            raise InputError("the sizes are not all given")

    @property
    def direction(self) -> str:
        if self.call.prop not in _DIRECTIONS:
            raise InputError(f"{quoted(self.call.prop)} is no pass")
        return _DIRECTIONS[self.call.prop]

    def parameter(self, name: str) -> str:
        if not self.parameters.get(name):
            raise InputError(f"the line gives no {name}")
        return self.parameters[name]

    def find(self, *names: str) -> Memory | None:
        """Return the first of these tensors that the call has. A tensor's gradient also matches."""
        wanted = [prefix + name for name in names for prefix in ("", "diff_")]
        return next((m for name in wanted for m in self.memories if m.name == name), None)

    def memory(self, *names: str) -> Memory:
        if not (found := self.find(*names)):
            raise InputError(f"the line describes no {names[0]}")
        return found

    def type_of(self, memory: Memory) -> str:
        if given := memory.dtype or "".join(re.findall(r"\bdt:(\w+)", self.call.memories)):
            return given
        is_int8 = re.search("int8|[usx]8s8", self.call.impl)
        self.assumptions.append(f"{'u8:s8:u8' if is_int8 else 'f32'} where no type is logged")
        return {"wei": "s8", "bia": "f32"}.get(memory.name, "u8") if is_int8 else "f32"

    def tag_of(self, memory: Memory, takes_strides: bool = False) -> str:
        """Return the tag in its shortest form, so that all versions' spellings compare equal."""
        if memory.strides and takes_strides:
            return ""
        if memory.strides:
            self.assumptions.append("no gaps where a driver takes no strides")
        if memory.tag in ("", "blocked", "wino_fmt", "rnn_packed"):
            raise InputError("a tensor has a layout that no tag describes")
        tag = memory.tag.removesuffix("_s8s8").replace("ldsnc", "abcde")
        rank = len(re.sub("[0-9].*", "", tag))
        spelt = tags.expand(tag, rank)
        return next((each for each in ("abx", "axb") if tags.expand(each, rank) == spelt), spelt)

    def chosen_tag(self, memory: Memory, takes_strides: bool = False) -> str:
        """Return the tag, or `any` if the library chose the layout.

        Logs before v3.2 do not say who chose, so `any` is assumed for weights and blocked layouts.
        """
        is_packed = not memory.tag.isalpha() or memory.tag == "blocked"
        is_weights = memory.name.removeprefix("diff_").startswith("wei")
        if memory.was_any or not memory.tag or memory.extras[:2] not in ("", "f0"):
            return tags.ANY
        if memory.was_any is None and (is_packed or is_weights):
            self.assumptions.append("the tag any for weights and blocked data of old versions")
            return tags.ANY
        return self.tag_of(memory, takes_strides)

    def one_layout(self, *names: str, takes_strides: bool = False) -> Options:
        """Return the options for a driver whose tensors all share one type and one tag."""
        memory = self.memory(*names)
        tag = self.tag_of(memory, takes_strides)
        return {"dir": self.direction, "dt": self.type_of(memory), "tag": tag}

    def rewrite_as_dimensions(self) -> None:
        """Rewrite a v0 descriptor such as mb2ic3ih4iw5 as 2x3x4x5."""
        if self.descriptor.startswith("mb"):
            self.descriptor = "x".join(re.findall("[0-9]+", self.descriptor))

    def drop_unit_height(self, data: Memory) -> None:
        """Remove the height of 1 that v0 logs for a 1D window."""
        if data.tag.lower().rstrip("0123456789c") in ("ncw", "nw"):
            self.descriptor = re.sub("_ih1oh1kh1[a-z0-9]*", "", self.descriptor)
