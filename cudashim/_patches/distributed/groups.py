"""torch.distributed: `nccl` means the backend's own collective library."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ..._core import devices, ledger, private, state, usage, views
from ..._core.registry import (
    DIRECT,
    Patch,
    Record,
    Support,
    emulated,
    ignored,
    nominal,
)
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    parameter_of,
    replace_for_legacy,
    with_argument,
    wrap_for_legacy,
    wrap_unless_native,
)

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from ..._backends.base import Backend

_C10D = "torch.distributed.distributed_c10d"
_STAGED = "staged_gloo"
_HINTS = ("device_id", "group_desc")  # a group works the same without them
# The program's name for each group's library.
_asked_for: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def _own_library(backend: Backend) -> str | None:
    registered = dist.Backend.default_device_backend_map.get(backend.device_type)
    if registered in ("gloo", "fake", _STAGED):  # torch names gloo for MPS, which it cannot read
        registered = None
    named = filter(None, (backend.collectives, registered))
    return next(filter(backend.has_collectives, named), None)


def _support(backend: Backend) -> Support:
    if _own_library(backend):
        return DIRECT
    return emulated("tensors are copied to the host and carried by gloo")


def _gloo_serves_both(backend: Backend) -> bool:
    """Whether the one gloo connection carries the backend's tensors as well as the host's."""
    return backend.collectives == "gloo"


def _library() -> str:
    backend = state.bound()
    if own := _own_library(backend):
        return own
    if _STAGED not in dist.Backend.backend_list:
        from ..._ops.collectives import staged

        key = private.dispatch_key_for_device(backend.device_type)
        staged.register(_STAGED, backend.device_type, key)
    return _STAGED


def _translate_library(asked: Any, for_program: bool) -> Any:
    backend = state.bound()
    text = str(asked).lower().replace(" ", "")
    if text == "gloo" and for_program and not _gloo_serves_both(backend) and backend.device_count():
        text = "cpu:gloo,cuda:nccl"  # gloo accepts CUDA tensors, but no other device's
    if text == "nccl":
        return _library()
    if "cuda:" not in text:
        return asked
    pairs = dict(pair.partition(":")[::2] for pair in text.split(","))
    if pairs.pop("cuda") and _gloo_serves_both(backend):
        return pairs.get("cpu", "gloo")
    return ",".join(
        f"{device}:{name}" for device, name in {**pairs, backend.device_type: _library()}.items()
    )


def _carry_settings() -> None:
    backend = state.bound()
    equivalents = dict(backend.collective_variables)
    if _library() in ("gloo", _STAGED):
        equivalents["NCCL_SOCKET_IFNAME"] = "GLOO_SOCKET_IFNAME"
    for name, value in list(os.environ.items()):
        if not name.startswith("NCCL_"):
            continue
        target = equivalents.get(name)
        # NCCL takes prefixes and exclusions, where gloo takes only whole names.
        if target and (not target.startswith("GLOO") or os.path.isdir(f"/sys/class/net/{value}")):
            ledger.set_variable(target, os.environ.get(target, value))
            usage.note(name, emulated(f"carried over to {target}"))
        else:
            usage.note(name, ignored(f"{_library()} has no documented equivalent"))


def group_maker(is_default: bool) -> Any:
    def replace(original: Any, patch: Patch) -> Any:
        def make(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
            position, _ = parameter_of(wrapped, "backend")
            asked = argument(args, kwargs, position, "backend")
            wanted = asked
            if asked is None and is_default and _needs_a_choice(wrapped):
                wanted = "nccl"
            library = wanted and _translate_library(
                wanted, views.frame_is_legacy(views.outside_caller())
            )
            if library is not wanted:
                usage.account(patch)
                _carry_settings()
                args, kwargs = with_argument(args, kwargs, position, "backend", library)
            if "NCCL" in type(kwargs.get("pg_options")).__qualname__:
                kwargs = {**kwargs, "pg_options": None}
            args, kwargs = _with_device_id(wrapped, args, kwargs)
            result = wrapped(*args, **_accepted(wrapped, kwargs))
            made = [dist.group.WORLD if is_default else result]
            if isinstance(result, tuple):  # this rank's subgroup, and all of them
                made = result[1]
            for group in made:
                if asked is not None and isinstance(group, dist.ProcessGroup):
                    _asked_for[group] = str(asked).lower()
            return result

        return wrap_unless_native(make)(original, patch)

    return replace


def _own_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Gaudi's versions borrow the signatures of torch's, and take fewer arguments."""
    return inspect.signature(function, follow_wrapped=False).parameters


def _accepted(function: Callable[..., Any], kwargs: Kwargs) -> Kwargs:
    parameters = _own_parameters(function)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return kwargs
    return {key: value for key, value in kwargs.items() if key in parameters or key not in _HINTS}


def _needs_a_choice(function: Callable[..., Any]) -> bool:
    """With no backend named, torch goes by its accelerator, which may have no library."""
    parameter = _own_parameters(function).get("backend")
    if parameter is not None and parameter.default is parameter.empty:
        return True
    return _gloo_serves_both(state.bound()) or not _own_library(state.bound())


def _with_device_id(
    function: Callable[..., Any], args: Args, kwargs: Kwargs
) -> tuple[Args, Kwargs]:
    position, _ = parameter_of(function, "device_id")
    device = argument(args, kwargs, position, "device_id")
    if device is None:
        return args, kwargs
    device = devices.translate(device)
    return with_argument(args, kwargs, position, "device_id", device if _binds(device) else None)


def _binds(device: torch.device) -> bool:
    """Binding is an optimisation, only for torch's accelerator, and before 2.7 only for CUDA."""
    return (
        device.type != "cpu"
        and device.type == private.get_accelerator().type
        and torch.__version__ >= "2.7"
    )


def _averaging(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Older gloo has no ReduceOp.AVG."""
    position, _ = parameter_of(wrapped, "op")
    over_gloo = (
        _gloo_serves_both(state.bound()) or "cudashim._ops.collectives.staged" in sys.modules
    )
    if (
        not over_gloo
        or argument(args, kwargs, position, "op", dist.ReduceOp.SUM) != dist.ReduceOp.AVG
    ):
        return wrapped(*args, **kwargs)
    args, kwargs = with_argument(args, kwargs, position, "op", dist.ReduceOp.SUM)
    work = wrapped(*args, **kwargs)
    if work is not None:
        work.wait()
    group = argument(args, kwargs, parameter_of(wrapped, "group")[0], "group")
    if dist.get_rank(group) >= 0:
        result = args[0] if args else kwargs["tensor" if "tensor" in kwargs else "output"]
        result.data.div_(dist.get_world_size(group))
    return work


def _get_backend(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    real = wrapped(*args, **kwargs)
    group = argument(args, kwargs, 0, "group") or dist.group.WORLD
    if group in _asked_for:
        return dist.Backend(_asked_for[group])
    if real == wrapped() and dist.group.WORLD in _asked_for:  # it inherited the default group's
        return dist.Backend(_asked_for[dist.group.WORLD])
    return _shown_libraries(real)


def _shown_libraries(text: str) -> str:
    backend = state.bound()
    if _gloo_serves_both(backend):
        return text
    return text.replace(f"{backend.device_type}:", "cuda:").replace(_library(), "nccl")


def _is_backend_available(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> bool:
    return bool(
        wrapped(_translate_library(argument(args, kwargs, 0, "backend"), for_program=False))
    )


def _backend_for_device(
    wrapped: Callable[..., Any], group: ProcessGroup, args: Args, kwargs: Kwargs
) -> Any:
    device = devices.rename(argument(args, kwargs, 0, "device"))
    return wrapped(device)


def _barrier(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    if argument(args, kwargs, 2, "device_ids") is not None:
        args, kwargs = with_argument(args, kwargs, 2, "device_ids", None)
    return wrapped(*args, **kwargs)


def hides_indices(backend: Backend) -> bool:
    return not backend.real_indices


_PUBLIC = ("torch.distributed",)
PATCHES: list[Record] = [
    Patch(f"{_C10D}:init_process_group", group_maker(is_default=True), _support, _PUBLIC),
    *(
        Patch(f"{_C10D}:{name}", group_maker(is_default=False), _support, _PUBLIC)
        for name in ("new_group", "new_subgroups", "new_subgroups_by_enumeration")
    ),
    Patch(f"{_C10D}:get_backend", wrap_for_legacy(_get_backend), aliases=_PUBLIC),
    Patch(
        f"{_C10D}:get_backend_config",
        wrap_for_legacy(lambda f, _, a, k: _shown_libraries(f(*a, **k))),
        aliases=_PUBLIC,
    ),
    Patch(
        f"{_C10D}:is_nccl_available",
        replace_for_legacy(lambda: True),
        nominal("answered True"),
        _PUBLIC,
        constant=True,
    ),
    Patch(f"{_C10D}:is_backend_available", wrap_for_legacy(_is_backend_available), aliases=_PUBLIC),
    Patch(
        "torch._C._distributed_c10d:ProcessGroup._get_backend",
        wrap_unless_native(_backend_for_device),
    ),
    Patch(f"{_C10D}:barrier", wrap_unless_native(_barrier), aliases=_PUBLIC, only_if=hides_indices),
    *(
        Patch(f"{_C10D}:{name}", wrap_unless_native(_averaging), aliases=_PUBLIC, before="2.9")
        for name in ("all_reduce", "reduce_scatter_tensor")
    ),
]
if not dist.is_available():
    PATCHES = []
