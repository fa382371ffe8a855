"""What a tensor says about where it is."""

from __future__ import annotations

import re
import sys
from threading import get_ident
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, ledger, patcher, private, speedups, state, views
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_always, wrap_for_legacy, wrap_unless_native

if TYPE_CHECKING:
    from collections.abc import Callable

_reading: set[int] = set()  # threads that are inside a read of an overridden tensor
_OWN_PROPERTIES = frozenset(["device", "is_cuda"])
_real_device = private.TensorBase.__dict__["device"].__get__
_get_index = private.TensorBase.get_device

# For the fast paths. Code is known by its id, so each is kept alive for as long as it is listed.
_code_is_legacy: dict[int, bool] = {}
_listed_code: list[CodeType] = []
_MOST_LISTED = 4096  # some programs generate code without end
_shown_by_index: dict[int, torch.device] = {}
_is_cuda_by_index: dict[int, bool] = {}
_HOST, _NOWHERE = torch.device("cpu"), torch.device("meta")


@state.on_reset
def _forget() -> None:
    for table in (_code_is_legacy, _listed_code, _shown_by_index, _is_cuda_by_index):
        table.clear()


def read_truthfully(read: Callable[[Any], Any], tensor: torch.Tensor) -> Any:
    """The outermost read decides the view.

    torch re-dispatches its own reads through a user's `__torch_function__`, whose frame is legacy.
    """
    thread = get_ident()
    if thread in _reading or not private.has_torch_function_unary(tensor):
        return read(tensor)
    _reading.add(thread)
    try:
        return read(tensor)
    finally:
        _reading.discard(thread)


def reader_is_legacy(frame: FrameType | None) -> bool:
    if not views.frame_is_legacy(frame) or (_reading and get_ident() in _reading):
        return False
    # A tensor subclass's own `device` property answers for whoever read it.
    if frame is not None and (code := frame.f_code).co_name in _OWN_PROPERTIES and code.co_argcount:
        if isinstance(frame.f_locals.get(code.co_varnames[0]), torch.Tensor):
            return reader_is_legacy(frame.f_back)
    return True


def real_device(tensor: torch.Tensor) -> torch.device:
    """For cudashim's own use."""
    return read_truthfully(_real_device, tensor)  # type: ignore[no-any-return]


def _learn(frame: FrameType | None, real: torch.device) -> None:
    """Let the same read take the fast path next time."""
    if frame is None or frame.f_code.co_name in _OWN_PROPERTIES:
        return
    verdict = views.verdicts.get(frame.f_globals.get("__name__"))
    if verdict is not None and id(frame.f_code) not in _code_is_legacy:
        if len(_listed_code) > _MOST_LISTED:
            _forget()
        _listed_code.append(frame.f_code)
        _code_is_legacy[id(frame.f_code)] = verdict
    if real == _HOST:
        _shown_by_index[-1], _is_cuda_by_index[-1] = real, False
    # An index is much quicker to read than a device, and enough unless there is a second kind.
    if verdict and real.index is not None and (shown := devices.shown.get(real)):
        if _only_kind_with_indices(real.type):
            _shown_by_index[real.index], _is_cuda_by_index[real.index] = shown, True


def _only_kind_with_indices(kind: str) -> bool:
    others = {"xpu": private.has_xpu, "mps": private.has_mps, "xla": "torch_xla" in sys.modules}
    others[private.get_privateuse1_backend_name()] = True
    return not any(
        present for name, present in others.items() if name not in (kind, "privateuseone")
    )


def _fast_property(
    original: Any, carefully: Callable[[Any, Any], Any], answers: dict[int, Any]
) -> property:
    """`answers` has what legacy code reads, by the real index."""
    get = speedups.reader(
        original.__get__,
        carefully,
        private.has_torch_function_unary,
        _get_index,
        _code_is_legacy,
        answers,
        _reading,
        private.TensorBase.__dict__["is_cpu"],
    )
    return property(get, doc=original.__doc__)


def _device_property(original: Any, patch: Patch) -> property:
    def device(tensor: torch.Tensor, reader: FrameType | None) -> torch.device:
        real: torch.device = read_truthfully(original.__get__, tensor)
        shown = devices.show(real) if reader_is_legacy(reader) else real
        _learn(reader, real)
        return shown

    return _fast_property(original, device, _shown_by_index)


def _is_cuda_property(original: Any, patch: Patch) -> property:
    def is_cuda(tensor: torch.Tensor, reader: FrameType | None) -> bool:
        if read_truthfully(original.__get__, tensor):
            return True
        real, answer = _NOWHERE, False
        if reader_is_legacy(reader):
            real = read_truthfully(lambda it: it.device, tensor)  # a subclass may have its own
            answer = devices.is_on_backend(real)
        _learn(reader, real)
        return answer

    return _fast_property(original, is_cuda, _is_cuda_by_index)


def shown_type_name(name: str) -> str:
    """`torch.npu.FloatTensor` as `torch.cuda.FloatTensor`."""
    if name.count(".") < 2 or name.startswith("torch.sparse."):
        return name
    return name.replace(f"torch.{state.bound().device_type}.", "torch.cuda.", 1)


def _typename(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    name = wrapped(*args, **kwargs)
    return shown_type_name(name) if args and isinstance(args[0], torch.Tensor) else name


def _repr(wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> str:
    """For every caller, since Parameter and containers print through torch's own frames."""
    text: str = wrapped(*args, **kwargs)
    return re.sub(
        r"device='([^']+)'", lambda match: f"device='{devices.show(torch.device(match[1]))}'", text
    )


def _packed_is_cuda(original: Any, patch: Patch) -> property:
    def is_cuda(self: Any) -> bool:
        real = self.data.device
        return self.data.is_cuda or (
            views.frame_is_legacy(views.caller()) and devices.is_on_backend(real)
        )

    return property(is_cuda, doc=original.__doc__)


def _backward(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Autograd's threads do not inherit `native()`, so a pass begun inside it stays in this one."""
    if not (views.open_blocks and views.in_native_block()):
        return wrapped(*args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return wrapped(*args, **kwargs)


def _once_native_is_used(module: ModuleType) -> None:
    """Programs that never use `native()` do not pay for this wrapper."""
    target = "torch.autograd.graph:_engine_run_backward"
    patch = Patch(target, wrap_always(_backward), aliases=("torch.autograd",))
    if views.open_blocks:
        patcher.apply([patch])
    else:
        views.before_first_block[:] = [lambda: patcher.apply([patch])]
        ledger.on_undo(views.before_first_block.clear)


PATCHES: list[Record] = [
    Patch("torch:Tensor.device", _device_property),
    Patch("torch:Tensor.is_cuda", _is_cuda_property),
    Patch("torch:Tensor.__repr__", wrap_unless_native(_repr)),
    Patch("torch:typename", wrap_for_legacy(_typename)),
    Patch("torch.nn.utils.rnn:PackedSequence.is_cuda", _packed_is_cuda),
    Hook("torch", _once_native_is_used),
]
