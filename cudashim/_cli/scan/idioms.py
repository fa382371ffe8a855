"""Pieces of Python that matter by their shape, and not only by a name."""

from __future__ import annotations

import ast
import re

from ..._backends.base import Backend
from . import findings, knowledge
from .findings import Finding
from .guards import dotted, is_main_test

_RUNS_NVIDIA_SMI = re.compile(r"\s*(\S*/)?nvidia-smi\b")


def texts_in(node: ast.AST) -> list[str]:
    values = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in values if isinstance(value, str)]


def in_text(text: str, backend: Backend) -> Finding | None:
    if "nvidia-smi" in text and _RUNS_NVIDIA_SMI.match(text):
        return findings.nvidia_smi(0)
    if text.startswith(backend.device_type):
        if re.fullmatch(r"(:\d*)?", text.removeprefix(backend.device_type)):
            return knowledge.knows_backend(backend, 0)
    return None


def in_call(name: str, call: ast.Call, backend: Backend) -> Finding | None:
    if name.startswith("torch.utils.cpp_extension.load") and _builds_cuda(call):
        return findings.cuda_source(0)
    if isinstance(call.func, ast.Attribute) and call.func.attr == "double" and not call.args:
        return knowledge.float64(backend, 0)
    return None


def _builds_cuda(call: ast.Call) -> bool:
    keywords = {keyword.arg for keyword in call.keywords}
    return bool(keywords & {"cuda_sources", "extra_cuda_cflags"}) or any(
        text.endswith(".cu") for text in texts_in(call)
    )


def builds_unnamed_sources(name: str, call: ast.Call) -> bool:
    """Whether it builds an extension from files that are named somewhere else."""
    is_load = name == "torch.utils.cpp_extension.load" and not _builds_cuda(call)
    return is_load and not any(text.endswith((".cpp", ".cc", ".c")) for text in texts_in(call))


def extension_name(call: ast.Call) -> list[str]:
    """The module that a call builds. Scripts often choose the class first, as `extension`."""
    if not re.fullmatch(r"(?i)(cuda_?)?extension(_?type)?", "".join(dotted(call.func)[-1:])):
        return []
    given = [*call.args[:1], *(each.value for each in call.keywords if each.arg == "name")]
    return [str(node.value) for node in given if isinstance(node, ast.Constant)]


def parses_arguments(call: ast.Call) -> bool:
    return getattr(call.func, "attr", "") in ("parse_args", "parse_known_args", "Fire", "command")


def does_work(statement: ast.stmt) -> bool:
    """Whether a statement at the top of a file makes it a script, rather than a module."""
    if isinstance(statement, ast.If):
        return is_main_test(statement.test)
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Assign) and isinstance(value, ast.Call):
        return parses_arguments(value)
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Call):
        return dotted(value.func) in (["main"], ["train"], ["print"], ["torch", "save"])
    steps = ("backward", "step", "train", "cuda")
    is_loop = isinstance(statement, (ast.For, ast.While))
    return is_loop and any(getattr(node, "attr", "") in steps for node in ast.walk(statement))
