"""The boundary with big libraries. Each record waits until its library is imported.

A library that supports the backend sees the truth and takes its own tested path, so devices are converted where
they cross: on the way in, and when legacy code reads them back. Any other library is legacy code itself.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._backends import discovery
from ..._core import devices, ledger, packages, state, views
from ..._core.errors import BackendError
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    Replace,
    parameter_of,
    shown_property,
    wrap_unless_native,
)
from ..tensors import serialization

if TYPE_CHECKING:
    from ..._backends.base import Backend

# The versions that these records are written for. Outside them, a library gets none.
_VERSIONS = {package.module: package.versions for package in packages.TABLE if package.versions}
_DEVICE_PARAMETERS = ("device", "device_map", "execution_device", "map_location", "onload_device")


def _real(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _real(item) for key, item in value.items()}
    if not isinstance(value, (str, torch.device)):
        return value  # the libraries read an integer as their own accelerator
    real = devices.rename(value)
    return str(real) if isinstance(value, str) else real


def _take_devices(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    positions = {parameter_of(wrapped, name)[0] for name in _DEVICE_PARAMETERS} if args else set()
    if wrapped.__name__ == "to":
        positions.add(0)
    args = tuple(_real(value) if n in positions else value for n, value in enumerate(args))
    return wrapped(
        *args,
        **{
            key: _real(value) if key in _DEVICE_PARAMETERS else value
            for key, value in kwargs.items()
        },
    )


def _shown(device: Any) -> Any:
    return devices.show(device) if isinstance(device, torch.device) else device


def _saving_state_as_cuda(key: str) -> Replace:
    """Trainers file the random state under the device's name."""

    def save(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        with serialization.renaming_key(key.format(state.bound().device_type), key.format("cuda")):
            return wrapped(*args, **kwargs)

    return wrap_unless_native(save)


def _under_both_names(saved: Any, key: str) -> Any:
    if isinstance(saved, dict) and key.format("cuda") in saved:
        saved.setdefault(key.format(state.bound().device_type), saved[key.format("cuda")])
    return saved


def _set_trainer_state(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    _under_both_names(args[2], "{}")
    return wrapped(*args, **kwargs)


def _load_accelerator_state(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    return _under_both_names(wrapped(*args, **kwargs), "torch_{}_manual_seed")


def _without_hub_kernels(module: ModuleType) -> None:
    """Where it sees CUDA, transformers downloads compiled CUDA kernels by default. This is its own switch for that."""
    if views.module_is_legacy("transformers") and "USE_HUB_KERNELS" not in os.environ:
        ledger.set_variable("USE_HUB_KERNELS", "NO")


def _choose_view(module: ModuleType) -> None:
    """A library's view depends on the backend, and must not change in the middle of its first call."""
    if state.backend is None and any(
        backend.plugin for backend in discovery.possible(state.settings.backend)
    ):
        with contextlib.suppress(BackendError):  # raised again at the first CUDA use
            state.bound()


def record(
    target: str, replace: Replace, *aliases: str, when: Callable[[Backend], bool] | None
) -> Patch:
    """A patch for the versions of a library that the table of packages names."""
    since, before = _VERSIONS[target.partition(".")[0]]
    return Patch(
        target, replace, aliases=aliases, since=since, before=before, only_if=when, optional=True
    )


def _record(target: str, replace: Replace, *aliases: str) -> Patch:
    """For where the library sees the truth, and that differs from what the program sees."""

    def crosses(backend: Backend) -> bool:
        differs = devices.show_type(backend.device_type) == "cuda"
        return differs and not views.module_is_legacy(target.partition(".")[0])

    return record(target, replace, *aliases, when=crosses)


def _reads(target: str) -> Patch:
    return _record(target, shown_property(_shown))


_TAKES = wrap_unless_native(_take_devices)
PATCHES: list[Record] = [
    *(Hook(package, _choose_view) for package in _VERSIONS),
    Hook("transformers.utils.import_utils", _without_hub_kernels, optional=True),
    _reads("transformers.modeling_utils:ModuleUtilsMixin.device"),
    _reads("transformers.training_args:TrainingArguments.device"),
    _reads("transformers.pipelines.base:Pipeline.device"),
    _record("transformers.modeling_utils:PreTrainedModel.from_pretrained", _TAKES),
    _record("transformers.pipelines:pipeline", _TAKES),
    _record("transformers.pipelines.base:Pipeline.__init__", _TAKES),
    _record("transformers.trainer:Trainer._save_rng_state", _saving_state_as_cuda("{}")),
    _record(
        "transformers.trainer_pt_utils:set_rng_state_for_device",
        wrap_unless_native(_set_trainer_state),
        "transformers.trainer",
    ),
    _reads("accelerate.accelerator:Accelerator.device"),
    *(
        _record(f"accelerate.big_modeling:{name}", _TAKES, "accelerate")
        for name in (
            "dispatch_model",
            "cpu_offload",
            "cpu_offload_with_hook",
            "disk_offload",
            "load_checkpoint_and_dispatch",
        )
    ),
    _record(
        "accelerate.utils.modeling:load_checkpoint_in_model",
        _TAKES,
        "accelerate.utils",
        "accelerate",
    ),
    _record(
        "accelerate.accelerator:Accelerator.save_state",
        _saving_state_as_cuda("torch_{}_manual_seed"),
    ),
    _record("accelerate.checkpointing:load", wrap_unless_native(_load_accelerator_state)),
    _reads("accelerate.state:PartialState.device"),
    _reads("accelerate.state:AcceleratorState.device"),
    _reads("diffusers.models.modeling_utils:ModelMixin.device"),
    _reads("diffusers.pipelines.pipeline_utils:DiffusionPipeline.device"),
    _reads("diffusers.pipelines.pipeline_utils:DiffusionPipeline._execution_device"),
    *(
        _record(f"diffusers.pipelines.pipeline_utils:DiffusionPipeline.{name}", _TAKES)
        for name in (
            "to",
            "from_pretrained",
            "enable_model_cpu_offload",
            "enable_sequential_cpu_offload",
        )
    ),
    _record("diffusers.utils.torch_utils:randn_tensor", _TAKES),
]
