"""Compiled code has one device, and cannot see the marks: its transfers always copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import private, state, usage
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Replace, wrap_unless_native
from ..compilers import dynamo, script_lowering
from . import on_host, variant
from .reads import REPORTS_CPU, goes_on_to_type

_SCRIPT_HELPERS = """
def to_real(device: Device) -> Device:
    if device.type != "cuda":
        return device
    return torch.device("cpu")

def must_copy(device: Optional[Device], copy: bool) -> bool:
    if device is None:
        return copy
    return copy or device.type == "cuda"

def device(x: Tensor) -> Device:
    return x.device

def is_cuda(x: Tensor) -> bool:
    return False

def cuda(x: Tensor) -> Tensor:
    return x.to(torch.device("cpu"), copy=True)

def cpu(x: Tensor) -> Tensor:
    return x.to(torch.device("cpu"), copy=True)
"""


def _copy_to_gpu(node: Any, device: Any, insert: Callable[..., Any]) -> None:
    names = [parameter.name for parameter in private.parse_schema(node.schema()).arguments]
    copy = names.index("copy")
    node.replaceInput(copy, insert(node, "must_copy", device, node.inputsAt(copy)))


def _on_question(node: Any) -> None:
    if not usage.is_library_file(node.sourceRange().strip().removeprefix('File "')):
        usage.note("torch.jit.script", REPORTS_CPU)


def _reading(name: str) -> Replace:
    """Dynamo answers these itself, so the warning that eager code gets is given here."""

    def read(wrapped: Any, tensor: Any, args: Args, kwargs: Kwargs) -> Any:
        tx = args[0]
        if dynamo.is_legacy(tx) and not usage.is_library_file(tx.f_code.co_filename):
            if name == "is_cuda" or goes_on_to_type(tx.f_code, tx.current_instruction.offset):
                usage.note(f"torch.Tensor.{name}", REPORTS_CPU)
        return wrapped(*args, **kwargs)

    return wrap_unless_native(read)


def _method(wrapped: Any, tensor: Any, args: Args, kwargs: Kwargs) -> Any:
    tx, name, *_ = (*args, *kwargs.values())
    if name == "get_device" and tensor.device.type == "cpu" and dynamo.is_legacy(tx):
        dynamo.guard(tx, "current_device")
        return dynamo.build(tx, state.bound().current_device())
    return wrapped(*args, **kwargs)


_TENSOR = "torch._dynamo.variables.tensor:TensorVariable"
PATCHES: list[Record] = [
    Patch(f"{_TENSOR}.method_attr_is_cuda", _reading("is_cuda"), only_if=on_host),
    Patch(f"{_TENSOR}.method_attr_device", _reading("device.type"), only_if=on_host),
    Patch(f"{_TENSOR}.call_method", wrap_unless_native(_method), only_if=on_host),
    variant(dynamo.pins_devices, lambda: False),
    variant(script_lowering.helper_source, lambda: _SCRIPT_HELPERS),
    variant(script_lowering.on_question, _on_question),
    variant(script_lowering.lower_transfer, _copy_to_gpu),
]
