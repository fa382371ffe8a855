"""What carries over from the flags that a program gives nvcc, the C++ compiler and the linker."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

_SHORT = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-I",
    "-isystem": "-I",
    "--pre-include": "-include",
    "--compiler-options": "-Xcompiler",
    "--options-file": "-optf",
}
_WITH_VALUE = re.compile(
    "({})=?(.*)".format("|".join([*_SHORT, "-include", "-Xcompiler", "-optf", "-[DUI]"])), re.DOTALL
)
_LINKS_DEVICE_CODE = re.compile(r"(-rdc|--relocatable-device-code)(=true)?|-dc|--device-c")
_NVIDIA_LIBRARY = re.compile(
    r"-l(cuda|cudart\w*|cudadevrt|cublas\w*|cudnn|cusparse|cusolver|cufft|curand|nccl|nvrtc"
    r"|nvToolsExt|c10_cuda|torch_cuda\w*)"
)
# One item of an option's list: nvcc divides at commas that are neither escaped nor in quotes.
_ITEM = re.compile(r'(?:\\.|"[^"]*"|[^,])+')
# The build reads the compiler's messages and output, so their form is not the program's to set.
_CHANGES_OUTPUT = re.compile(
    r"-f(no-)?(diagnostics|color-diagnostics|ansi-escape|message-length|max-errors|show-column"
    r"|caret-diagnostics|syntax-only|directives-only|lto|permissive|input-charset)"
)
_SET_BY_THE_BUILD = ("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H")
_NOT_OURS = ("cuda_runtime.h", "torch/extension.h", "torch/all.h", "cub/cub.cuh")


class Flags(NamedTuple):
    preamble: list[str]  # lines that go ahead of the source, and after torch's headers
    headers: list[str]  # to read after those
    folders: list[str]
    options: list[str]
    links_device_code: bool


def _pairs(arguments: Iterable[str], for_nvcc: bool) -> Iterator[tuple[str, str]]:
    remaining = iter(arguments)
    for argument in remaining:
        match = _WITH_VALUE.fullmatch(argument)
        if match is None:
            yield argument, ""
            continue
        flag, value = _SHORT.get(match[1], match[1]), match[2] or next(remaining, "")
        if flag == "-Xcompiler":
            yield from _pairs(re.split(r"[,\s]+", value.strip("'\"")), for_nvcc=False)
            continue
        for item in _ITEM.findall(value) if for_nvcc else [value]:
            if flag == "-optf":
                yield from _pairs(shlex.split(Path(item).read_text("utf-8-sig")), for_nvcc)
            else:
                yield flag, item.replace("\\,", ",") if for_nvcc else item


def translate(arguments: Iterable[str], for_nvcc: bool) -> Flags:
    """nvcc's other flags tune code for a GPU, and are dropped."""
    if for_nvcc:
        before, after = (os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        arguments = [*shlex.split(before), *arguments, *shlex.split(after)]
    preamble, headers, folders, options, links_device_code = [], [], [], [], False
    for flag, value in _pairs(arguments, for_nvcc):
        if flag == "-D":
            name, has_value, text = value.partition("=")
            if name not in _SET_BY_THE_BUILD:
                preamble.append(f"#define {name} {text if has_value else 1}")
        elif flag == "-U":
            preamble.append(f"#undef {value}")
        elif flag == "-include":
            headers.append(os.path.abspath(value) if os.path.isfile(value) else value)
        elif flag == "-I":
            folders += [os.path.abspath(value)] if is_programs_own(value) else []
        elif flag == "-fopenmp" or (not for_nvcc and re.match(r"-[fm]\w", flag)):
            options += [] if _CHANGES_OUTPUT.match(flag) else [flag]
        links_device_code |= bool(_LINKS_DEVICE_CODE.fullmatch(flag))
    return Flags(preamble, headers, folders, options, links_device_code)


def is_programs_own(folder: str) -> bool:
    """False for a real toolkit's headers, and for torch's, which the build adds behind ours."""
    inside_torch = os.path.abspath(folder).startswith(os.path.dirname(torch.__file__) + os.sep)
    return not inside_torch and not any(os.path.exists(os.path.join(folder, n)) for n in _NOT_OURS)


def for_linker(arguments: Iterable[str]) -> list[str]:
    return [argument for argument in arguments if not _NVIDIA_LIBRARY.fullmatch(argument)]
