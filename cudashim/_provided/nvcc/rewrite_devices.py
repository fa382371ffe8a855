"""Send an extension's questions about devices, and its transfers, to csrc/cudashim/tensors.h."""

from __future__ import annotations

import re

from .tokens import Source

OPERATOR_MARK = "cudashim-host:"  # before the file name that the dispatcher keeps for a kernel
_PROPERTIES = ("device", "type", "options", "device_type")
_BEFORE_COMPARISON = ("(", "&&", "||", ",", "=", "?", ";", "{", "return")
_CUDA_TEXT = re.compile(r'"cuda(:\d+)?"')


def rewrite(source: Source) -> None:
    words = source.words
    for at, word in enumerate(words):
        side = _side_named(source, at)
        if side and words[source.operand_start(at) - 1] != "case":
            _device_constant(source, at, side)
        elif _CUDA_TEXT.fullmatch(word) and words[at - 2] in ("device", "Device", "to"):
            source.output[at] = '"cpu"'
        elif word == ")" and words[source.partner[at] - 2] in (".", "->"):
            _method_call(source, source.partner[at] - 1)
        elif word == "torch" and source.reads(at + 1, ":: cuda ::"):
            source.output[at] = "cudashim"
        elif word == "CUDA" and words[at - 2] in ("torch", "at") and words[at + 1] == "(":
            source.output[at] = "CPU"
        elif word == "TorchLibraryInit" and words[at + 2] == "(":
            source.prepend(source.partner[at + 2] - 3, f'"{OPERATOR_MARK}" ')


def _side_named(source: Source, at: int) -> str | None:
    """In C++, whether the token names the device."""
    name = source.words[at]
    if name in ("CUDA", "CPU") and source.words[at - 2] in ("DeviceType", "Backend", "Type"):
        name = "k" + name
    is_torchs = source.words[at - 1] != "::" or not {"torch", "at", "c10", "DeviceType"}.isdisjoint(
        source.words[max(0, at - 6) : at]
    )
    return {"kCUDA": "true", "kCPU": "false"}.get(name) if is_torchs else None


def _device_constant(source: Source, at: int, side: str) -> None:
    words = source.words
    source.output[at] = words[at].replace("CUDA", "CPU")
    sign = source.operand_start(at) - 1
    if words[sign] not in ("==", "!=") or not _ends_in_property(source, sign - 1):
        return
    start = source.operand_start(sign - 1)
    if words[start - 1] in _BEFORE_COMPARISON:
        ending = "== " + source.cut(sign + 1, at + 1)
        question = f"is_side({side}, "
        if words[sign] == "!=" and side == "false":
            question, ending = "is_side(true, ", "!" + ending[1:]  # see _method_call
        elif words[sign] == "!=":
            source.append(start - 1, " !")
        _ask(source, question, sign, sign + 1, ending)


def _ends_in_property(source: Source, last: int) -> bool:
    return source.reads(last - 1, "( )") and (
        source.words[last - 2] in _PROPERTIES and source.words[last - 3] == "."
    )


def _ask(source: Source, call: str, start: int, end: int, ending: str) -> None:
    """Replace `x.device()` and what follows it from `start` to `end` with a question about `x`."""
    as_written = f"[](const auto& value) {{ return value{ending}; }}"
    while _ends_in_property(source, start - 1):
        start -= 4
        inner = f"value.{source.words[start + 1]}()"
        as_written = f"[](const auto& value) {{ return ::cudashim::{call}{inner}, {as_written}); }}"
    source.prepend(source.operand_start(start - 1), f" ::cudashim::{call}" + _star(source, start))
    source.erase(start, end)
    source.output[start] = f", {as_written})"


def _star(source: Source, access: int) -> str:
    return "*" * (source.words[access] == "->")


def _method_call(source: Source, name: int) -> None:
    words, method = source.words, source.words[name]
    end = source.partner[name + 1] + 1
    if end == name + 3 and method in ("is_cuda", "is_cpu"):
        before = source.operand_start(name) - 1
        if method == "is_cpu" and words[before] == "!":
            # Where a tensor passes for both sides, "not on the host" must hold as well.
            source.output[before] = ""
            _ask(source, "is_side(true, ", name - 1, end, ".is_cpu() == false")
        else:
            side = "true" if method == "is_cuda" else "false"
            _ask(source, f"is_side({side}, ", name - 1, end, f".{method}()")
    elif end == name + 3 and (
        method == "get_device" or source.reads(name - 4, "device ( ) . index")
    ):
        _ask(source, "index_of(", name - 1, end, f".{method}()")
    elif method == "lazyInitCUDA":  # it gave THC's state
        source.erase(source.operand_start(name), end)
        source.output[name] = "(THCState*)nullptr"
    elif method == "pinned_memory" and end > name + 3:
        source.append(name + 1, "false && ")
    elif method == "pin_memory":
        source.output[name] = "clone"
    elif destination := _destination(source, name, end):
        start = source.operand_start(name - 2)
        source.prepend(start, f" ::cudashim::moved({destination}, " + _star(source, name - 1))
        source.output[name - 1] = ", [&](auto&& cudashim_source) -> decltype(auto) { "
        source.append(name - 1, "return cudashim_source.")
        source.output[name] = "cpu" if words[name] == "cuda" else words[name]
        source.append(end - 1, "; })")


def _destination(source: Source, name: int, end: int) -> str | None:
    """In C++, whether a transfer goes to the device. None for any other call."""
    arguments = range(name + 2, end - 1)
    if not arguments:
        return {"cuda": "true", "cpu": "false"}.get(source.words[name])
    if source.words[name] != "to":
        return None
    for at in arguments:
        if side := _side_named(source, at):
            return side
    if any(re.search("cuda|[dD]ev|[oO]pt(s|ions)", source.words[at]) for at in arguments):
        return "::cudashim::is_on_device(nullptr)"
    return None
