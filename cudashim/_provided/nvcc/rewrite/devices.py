"""Where an extension names CUDA to torch's C++ interface, name the backend.

Its tensors are the backend's own, so factories, transfers, autograd and the dispatcher need no
help. csrc/cudashim/tensors.h has what is called here.
"""

from __future__ import annotations

import re

from .tokens import Source

_ENUMERATIONS = ("DeviceType", "Backend", "DispatchKey")
_KEY = re.compile(r"(Autograd|Autocast|Sparse|SparseCsr|Quantized|NestedTensor)?CUDA")
_DEVICE_TEXT = re.compile(r'"cuda(:\d*)?"')
_ADDRESS = re.compile(r"(const_|mutable_)?data_ptr|(generic_)?(packed_)?accessor(32|64)?")
_QUESTIONS = {"is_cuda": "is_cuda", "cuda": "to_device"}


def rewrite(source: Source, key: str) -> None:
    """`key` is torch's C++ name for the backend, such as XPU or PrivateUse1."""
    words = source.words
    has_own_constant = any(_is_enumerator(source, at) for at in source.find("kCUDA"))
    for at, word in enumerate(words):
        qualifier = words[at - 2] if words[at - 1] == "::" else None
        is_torchs = qualifier in ("torch", "at", "c10")
        if words[at - 1] in (".", "->") or source.reads(at - 2, ". template"):
            _member(source, at)
        elif word == "kCUDA" and (is_torchs or not (qualifier or has_own_constant)):
            source.output[at] = f"k{key}"
        elif qualifier in _ENUMERATIONS and (match := _KEY.fullmatch(word)):
            if words[at - 3] != "::" or words[at - 4] in ("torch", "at", "c10", "headeronly"):
                source.output[at] = (match[1] or "") + key
        elif qualifier == "DispatchKey" and word == "Autocast":
            source.output[at] = word + key
        elif _DEVICE_TEXT.fullmatch(word) and words[at - 2] in ("device", "Device", "to"):
            source.output[at] = word.replace("cuda", key.lower().replace("1", "one"))
        elif is_torchs and (word == "from_blob" or (word, qualifier) == ("cuda", "torch")):
            source.output[at - 2] = "cudashim"
        elif is_torchs and word == "CUDA" and words[at + 1] == "(":
            source.output[at] = "getDeprecatedTypeProperties"
            source.append(at + 1, f"::c10::Backend::{key}, ")
        elif word == "cached_cast" and words[at + 1] == "(":  # its default device is CUDA
            if len(source.parts(source.inside(at + 1))) == 2:
                source.prepend(source.partner[at + 1], ", ::cudashim::kBackend")
        elif (
            word == '"CUDA"' and "StableTorchLibraryInit" in words[source.statement_start(at) : at]
        ):
            source.output[at] = f'"{key}"'


def _is_enumerator(source: Source, at: int) -> bool:
    opener = source.opener_around(at)
    return "enum" in source.words[source.statement_start(opener) : opener]


def _member(source: Source, name: int) -> None:
    words = source.words
    access = name - 1 - (words[name - 1] == "template")
    if _ADDRESS.fullmatch(words[name]) or source.reads(name, "data <"):
        if words[name + 1] in ("(", "<"):
            _call_on_operand(source, access, access, "::cudashim::addressable")
            source.output[access] = "."
    elif words[name] in _QUESTIONS and source.reads(name + 1, "( )"):
        _call_on_operand(source, access, name + 3, f"::cudashim::{_QUESTIONS[words[name]]}")
    elif words[name] == "operator" and words[name + 1] in ("__half", "half", "__nv_bfloat16"):
        # at::Half has these only where torch's headers are read by nvcc.
        _call_on_operand(source, access, name + 4, words[name + 1])
    elif words[name] == "lazyInitCUDA":  # it gave THC's state
        source.erase(source.operand_start(name), source.partner[name + 1] + 1)
        source.output[name] = "(THCState*)nullptr"


def _call_on_operand(source: Source, access: int, end: int, function: str) -> None:
    """Turn `operand.` or `operand->`, and what follows as far as `end`, into a function's call."""
    start = source.operand_start(access - 1)
    source.erase(access, end)
    source.wrap(range(start, access), f" {function}(" + "*" * (source.words[access] == "->"), ")")
