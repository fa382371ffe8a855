"""Pieces of Python that matter by their shape, and not only by a name."""

from __future__ import annotations

import ast
import re

from ..._backends.base import Backend
from . import findings, knowledge
from .findings import SIMULATOR, Finding
from .guards import dotted

_RANK_LIKE = re.compile(r"(^|_)(rank|gpu|gpu_id|device_id|index|idx)$", re.IGNORECASE)
_RUNS_NVIDIA_SMI = re.compile(r"\s*(\S*/)?nvidia-smi\b")
_REPORTS_CPU = Finding(
    "difference",
    "tensors report cpu on the cpu backend, so this test is false",
    "Use --backend sim if that matters.",
    0,
    errors=(Exception,),
)


def texts_in(node: ast.AST) -> list[str]:
    values = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in values if isinstance(value, str)]


def in_text(text: str, backend: Backend) -> Finding | None:
    if "nvidia-smi" in text and _RUNS_NVIDIA_SMI.match(text):
        return findings.nvidia_smi(0)
    if not backend.on_host and text.startswith(backend.device_type):
        if re.fullmatch(r"(:\d*)?", text.removeprefix(backend.device_type)):
            return knowledge.knows_backend(backend, 0)
    return None


def asks_for_cuda(node: ast.AST, backend: Backend) -> Finding | None:
    """`x.is_cuda` or `x.device.type == ...`, on a backend whose tensors say cpu."""
    if not backend.on_host:
        return None
    if isinstance(node, ast.Compare):
        parts = dotted(node.left)
        if parts[-2:] == ["device", "type"] and parts[-3:-2] not in ([], ["self"], ["args"]):
            return _REPORTS_CPU
    return _REPORTS_CPU if getattr(node, "attr", "") == "is_cuda" else None


def requires_cuda(test: ast.expr, truth: bool, backend: Backend) -> Finding | None:
    """For a test that must come out as `truth`, or the program stops."""
    if isinstance(test, ast.Compare):
        equal = isinstance(test.ops[0], ast.Eq)
        truth = truth == equal and getattr(test.comparators[0], "value", "") == "cuda"
    finding = asks_for_cuda(test, backend) if truth else None
    return finding and finding._replace(remedy=SIMULATOR)


def in_call(name: str, call: ast.Call, backend: Backend) -> Finding | None:
    if name == "torch.device" and len(call.args) == 1 and _is_index(call.args[0]):
        what = "torch.device(<integer>) names the real device, and raises on the cpu backend"
        finding = Finding("difference", what, "Write torch.device('cuda', n).", 0)
        if backend.on_host:
            return finding._replace(severity="blocker", remedy=SIMULATOR)
        return finding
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


def _is_index(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return dotted(node.func) == ["int"] or dotted(node.func)[-1:] == ["current_device"]
    return type(getattr(node, "value", None)) is int or bool(
        _RANK_LIKE.search("".join(dotted(node)[-1:]))
    )


def extension_name(call: ast.Call) -> list[str]:
    """The module that a call builds. Scripts often choose the class first, as `extension`."""
    if not re.fullmatch(r"(?i)(cuda_?)?extension(_?type)?", "".join(dotted(call.func)[-1:])):
        return []
    given = [*call.args[:1], *(each.value for each in call.keywords if each.arg == "name")]
    return [str(node.value) for node in given if isinstance(node, ast.Constant)]
