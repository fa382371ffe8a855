"""O1's casts. As in apex they wrap torch's functions, and so hold in every thread."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cudashim._core import ledger, private, state, views

from . import _lists
from ._amp_state import _amp_state

_Function = Callable[..., Any]
_Rule = Callable[[list[Tensor]], torch.dtype | None]  # from a call's tensors: what they become
_TORCHS_LAYERS = ("torch.nn", "torch.functional", "torch.distributions")
_originals: list[tuple[object, str, object, object]] = []  # owner, name, what was there, and ours


def _to_float16(tensors: list[Tensor]) -> torch.dtype:
    return torch.float16


def _to_float32(tensors: list[Tensor]) -> torch.dtype:
    return torch.float32


def _promote(tensors: list[Tensor]) -> torch.dtype | None:
    is_mixed = {tensor.dtype for tensor in tensors} == {torch.float16, torch.float32}
    return torch.float32 if is_mixed else None


def _match_first(tensors: list[Tensor]) -> torch.dtype | None:
    return tensors[0].dtype if tensors[0].dtype in (torch.float16, torch.float32) else None


def _refusing_float16(message: str, only_first: bool = False) -> _Rule:
    def rule(tensors: list[Tensor]) -> None:
        if any(t.dtype is torch.float16 for t in (tensors[:1] if only_first else tensors)):
            raise NotImplementedError(message)

    return rule


def _floats(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, (list, tuple)):
            yield from _floats(value)
        elif isinstance(value, Tensor) and value.is_floating_point():
            yield value


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """Host tensors are left alone."""
    if type(value) in (list, tuple):
        return type(value)([_cast(each, dtype) for each in value])
    if isinstance(value, Tensor) and value.is_floating_point() and not value.is_cpu:
        return value if value.dtype is dtype else value.to(dtype)
    return value


@functools.cache
def _is_cast_for(module: str) -> bool:
    """Not for the code that takes the place of CUDA's kernels: ours, a vendor's, or a compiler."""
    return views.within(module, _TORCHS_LAYERS) or not views.is_always_native(module)


def _applies(caller: FrameType | None) -> bool:
    return caller is None or _is_cast_for(views.module_of(caller.f_globals))


def _wrapped(function: _Function, rule: _Rule, for_anyone: bool = False) -> _Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _amp_state.casting and (
            for_anyone or torch.compiler.is_compiling() or _applies(sys._getframe().f_back)
        ):
            tensors = list(_floats((*args, *kwargs.values())))
            if tensors and (dtype := rule(tensors)):
                args = _cast(args, dtype)
                kwargs = {k: v if k == "out" else _cast(v, dtype) for k, v in kwargs.items()}
        return function(*args, **kwargs)

    return call


def _replace(owner: object, name: str, ours: object) -> None:
    _originals.append((owner, name, vars(owner).get(name, ledger.MISSING), ours))
    setattr(owner, name, ours)


def _wrap(owner: object, name: str, rule: _Rule) -> None:
    if hasattr(owner, name):
        _replace(owner, name, _wrapped(getattr(owner, name), rule))


def _listed(table: dict[str, str]) -> Iterator[tuple[object, str]]:
    owners = {"torch": (torch, Tensor), "Tensor": (Tensor,), "functional": (functional,)}
    for place, names in table.items():
        yield from ((owner, name) for owner in owners[place] for name in names.split())


class _Recurrent:
    """Takes the place of the namespace from which nn's recurrent layers get their functions."""

    def __getattr__(self, name: str) -> _Function:
        function = getattr(private.VF, name)
        return _wrapped(function, _to_float16) if name in _lists.RECURRENT else function


def _check_in_any_dtype(check: _Function) -> _Function:
    """Since torch 2.1 a recurrent layer refuses an input of another dtype than its weights."""

    def check_input(layer: torch.nn.RNNBase, input: Tensor, batch_sizes: Tensor | None) -> None:
        if _amp_state.casting and input.is_floating_point():
            input = input.new_empty((), dtype=layer._flat_weights[0].dtype).expand(input.shape)  # type: ignore[union-attr]
        check(layer, input, batch_sizes)

    return check_input


def start_casting(allow_banned: bool = False) -> None:
    stop_casting()
    state.bound()  # our own patches are then in place, and these go on top
    for table, rule in (
        (_lists.IN_FLOAT16, _to_float16),
        (_lists.IN_FLOAT32, _to_float32),
        (_lists.PROMOTED, _promote),
    ):
        for owner, name in _listed(table):
            _wrap(owner, name, rule)
            if rule is _to_float32 and owner is not functional:
                message = f"Cannot call the in-place {name}_ on fp16 tensors."
                _wrap(owner, f"{name}_", _refusing_float16(message, only_first=owner is Tensor))
            elif owner is Tensor:
                _wrap(owner, f"{name}_", _match_first)
    banned = _refusing_float16(
        "amp does not compute binary_cross_entropy or BCELoss on fp16 inputs. Use "
        "BCEWithLogitsLoss, or call amp.register_float_function(torch, 'sigmoid')."
    )
    _wrap(functional, "binary_cross_entropy", _to_float32 if allow_banned else banned)
    _replace(torch.nn.modules.rnn, "_VF", _Recurrent())
    _replace(torch.nn.RNNBase, "check_input", _check_in_any_dtype(torch.nn.RNNBase.check_input))
    _amp_state.casting = True
    ledger.on_undo(stop_casting)


def stop_casting() -> None:
    """What a program has wrapped around one of ours stays, and ours inside it then does nothing."""
    _amp_state.casting = False
    while _originals:
        owner, name, original, ours = _originals.pop()
        if vars(owner).get(name) is ours:
            delattr(owner, name) if original is ledger.MISSING else setattr(owner, name, original)


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    before, _amp_state.casting = _amp_state.casting, False
    try:
        yield
    finally:
        _amp_state.casting = before


def _registering(decorate: Callable[[_Function], _Function]) -> Callable[[object, str], None]:
    def register(module: object, name: str) -> None:
        if not hasattr(module, name):
            raise ValueError(f"No function named {name} in module {module}.")
        setattr(module, name, decorate(getattr(module, name)))

    return register


half_function = functools.partial(_wrapped, rule=_to_float16, for_anyone=True)
float_function = functools.partial(_wrapped, rule=_to_float32, for_anyone=True)
promote_function = functools.partial(_wrapped, rule=_promote, for_anyone=True)
register_half_function = _registering(half_function)
register_float_function = _registering(float_function)
register_promote_function = _registering(promote_function)
