"""`initialize`, and what each optimization level means."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from cudashim._core import private
from cudashim._ops.common import note

from ..parallel import LARC, DistributedDataParallel
from . import _casts, handle
from ._amp_state import _amp_state, say
from ._scaling import LossScaler, Stash

_OPTIONS = (
    "cast_model_type patch_torch_functions keep_batchnorm_fp32 master_weights loss_scale".split()
)
_LEVELS = {
    "O0": (torch.float32, False, None, False, 1.0),
    "O1": (None, True, None, None, "dynamic"),
    "O2": (torch.float16, False, True, True, "dynamic"),
    "O3": (torch.float16, False, False, False, 1.0),
}
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel, DistributedDataParallel)


def initialize(
    models: Any,
    optimizers: Any = None,
    enabled: bool = True,
    opt_level: str = "O1",
    cast_model_type: torch.dtype | None = None,
    patch_torch_functions: bool | None = None,
    keep_batchnorm_fp32: Any = None,
    master_weights: bool | None = None,
    loss_scale: Any = None,
    cast_model_outputs: torch.dtype | None = None,
    num_losses: int = 1,
    verbosity: int = 1,
    min_loss_scale: float | None = None,
    max_loss_scale: float = 2.0**24,
) -> Any:
    _amp_state.verbosity = verbosity
    result = models if optimizers is None else (models, optimizers)
    if not enabled:
        _amp_state.opt_properties = SimpleNamespace(enabled=False, opt_level=None)
        return result
    given = (
        cast_model_type,
        patch_torch_functions,
        keep_batchnorm_fp32,
        master_weights,
        loss_scale,
    )
    chosen = _properties(opt_level, dict(zip(_OPTIONS, given, strict=True)))
    models = _listed(models, "model", (nn.Module,))
    optimizers = _listed(optimizers or [], "optimizer", (torch.optim.Optimizer, LARC.LARC))
    _check(models, optimizers)
    note("apex.amp", "apex's casts and loss scaling, from torch's own operators")
    _casts.stop_casting()
    if chosen.patch_torch_functions:
        handle.init(loss_scale=chosen.loss_scale)
    for model in models:
        _prepare(model, chosen, cast_model_outputs)
    for optimizer in optimizers:
        optimizer._amp_stash = Stash(optimizer, bool(chosen.master_weights))
        if chosen.cast_model_type and optimizer.state:  # the state follows the parameters' dtype
            optimizer.load_state_dict(optimizer.state_dict())
    _amp_state.opt_properties = chosen
    _amp_state.loss_scalers = [
        LossScaler(chosen.loss_scale, min_loss_scale, max_loss_scale) for _ in range(num_losses)
    ]
    say(f"Selected optimization level {opt_level}", every_rank=False)
    return result


def _properties(level: str, given: dict[str, Any]) -> SimpleNamespace:
    if level not in _LEVELS:
        raise RuntimeError(
            f"Unexpected optimization level {level}. Options are 'O0', 'O1', 'O2', 'O3', which "
            "start with the letter O."
        )
    given = {name: value for name, value in given.items() if value is not None}
    if level == "O1" and given.get("cast_model_type") in (False, torch.float32):
        del given["cast_model_type"]
    only_unpatched = {"cast_model_type", "keep_batchnorm_fp32", "master_weights"} & set(given)
    if level == "O1" and only_unpatched:
        raise RuntimeError(
            f"O1 leaves the model in float32, so {min(only_unpatched)} must be None."
        )
    if level != "O1" and given.get("patch_torch_functions"):
        raise RuntimeError("patch_torch_functions=True is set only by opt_level='O1'.")
    options = {**dict(zip(_OPTIONS, _LEVELS[level], strict=True)), **given}
    chosen = SimpleNamespace(enabled=True, opt_level=level, **options)
    # Both often come straight from a command line.
    keep = chosen.keep_batchnorm_fp32
    assert keep in (True, False, None, "True", "False"), (
        f"keep_batchnorm_fp32={keep!r} is no boolean"
    )
    chosen.keep_batchnorm_fp32 = keep in (True, "True")
    if chosen.loss_scale != "dynamic":
        chosen.loss_scale = float(chosen.loss_scale)
    return chosen


def _listed(given: Any, what: str, kinds: tuple[type, ...]) -> list[Any]:
    listed = given if isinstance(given, list) else [given]
    if not all(isinstance(one, kinds) for one in listed):
        raise TypeError(f"{what}s must be either a single {what} or a list of {what}s.")
    return listed


def _check(models: list[nn.Module], optimizers: list[Any]) -> None:
    for model in models:
        if isinstance(model, _WRAPPERS):
            raise RuntimeError(
                f"Incoming model is an instance of {type(model).__name__}. Parallel wrappers "
                "should only be applied AFTER the model has been returned from amp.initialize."
            )
        for name, param in (
            () if _amp_state.allow_incoming_model_not_fp32 else model.named_parameters()
        ):
            if param.dtype in (torch.float16, torch.bfloat16):
                raise RuntimeError(
                    f"Found param {name} with dtype {param.dtype}, expected float32. With "
                    "amp.initialize, do not call .half() on the model."
                )
    if any(hasattr(optimizer, "_amp_stash") for optimizer in optimizers):
        raise RuntimeError("A given optimizer should only be passed through amp.initialize once.")


def _prepare(model: nn.Module, chosen: Any, output_dtype: torch.dtype | None) -> None:
    dtype = chosen.cast_model_type
    for module in model.modules() if dtype else ():
        is_kept = isinstance(module, nn.modules.batchnorm._BatchNorm) and module.affine
        if not (is_kept and chosen.keep_batchnorm_fp32):
            module._apply(functools.partial(_converted, dtype=dtype), recurse=False)
        module.register_state_dict_post_hook(_save_in_float32)
    if dtype or output_dtype:  # not hooks, which `model.forward(x)` would pass by
        casts = (model.forward, dtype, output_dtype or torch.float32)
        model.forward = functools.partial(_cast_around, *casts)


def _converted(values: Any, dtype: torch.dtype) -> Any:
    """Tensors in any container, and whatever has a `to`, such as a program's own batch class."""

    def convert(value: object) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(dtype) if value.is_floating_point() else value
        if hasattr(value, "to"):
            return value.to(dtype)
        if isinstance(value, Mapping):  # these two are classes that torch does not know
            return {key: _converted(item, dtype) for key, item in value.items()}
        if isinstance(value, (list, tuple, set)):
            return type(value)(_converted(item, dtype) for item in value)
        return value

    return private.tree_map(convert, values, is_leaf=lambda value: hasattr(value, "to"))


def _cast_around(forward: Any, inward: Any, outward: Any, /, *args: Any, **kwargs: Any) -> Any:
    if inward is not None:
        args, kwargs = _converted((args, kwargs), inward)
    return _converted(forward(*args, **kwargs), outward)


def _save_in_float32(module: nn.Module, saved: Any, prefix: str, metadata: Any) -> None:
    for name in (*module._parameters, *module._buffers):
        if getattr(saved.get(prefix + name), "dtype", None) is torch.float16:
            saved[prefix + name] = saved[prefix + name].float()
