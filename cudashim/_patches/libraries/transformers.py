"""transformers: devices where they cross, and Trainer's random state.

Trainer files that state under the vendor's name, or for some vendors and releases not at all. So
it is saved as "cuda", and restored from there.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._core import ledger, state, views
from ..._core.registry import Hook, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from ..cuda import randomness
from ..tensors import serialization
from .hugging_face import at_boundary, shows_device, takes_devices


def _has_random_state() -> bool:
    backend = state.bound()
    return backend.device_count() > 0 and backend.offers("get_rng_state")


def _random_state(trainer: Any) -> Any:
    if trainer.args.parallel_mode.name == "DISTRIBUTED":
        return randomness.get_rng_state_all()
    return randomness.get_rng_state()


def _save_rng_state(wrapped: Callable[..., Any], trainer: Any, args: Args, kwargs: Kwargs) -> Any:
    def as_cuda(saved: dict[Any, Any]) -> dict[Any, Any]:
        kept = {key: value for key, value in saved.items() if key != state.bound().device_type}
        return {**kept, "cuda": _random_state(trainer)}

    if not _has_random_state():
        return wrapped(*args, **kwargs)
    with serialization.editing(as_cuda):
        return wrapped(*args, **kwargs)


def _load_rng_state(wrapped: Callable[..., Any], trainer: Any, args: Args, kwargs: Kwargs) -> Any:
    def restore(saved: dict[Any, Any]) -> dict[Any, Any]:
        if "cuda" not in saved:
            return saved
        if isinstance(saved["cuda"], list):
            randomness.set_rng_state_all(saved["cuda"])
        else:
            randomness.set_rng_state(saved["cuda"])
        # Where Trainer does look for the vendor's name, it finds the state that is now set.
        return {**saved, state.bound().device_type: _random_state(trainer)}

    if not _has_random_state():
        return wrapped(*args, **kwargs)
    with serialization.editing(restore):
        return wrapped(*args, **kwargs)


def _without_hub_kernels(module: ModuleType) -> None:
    """Where it sees CUDA, transformers downloads compiled CUDA kernels, unless told not to."""
    if views.module_is_legacy("transformers") and "USE_HUB_KERNELS" not in os.environ:
        ledger.set_variable("USE_HUB_KERNELS", "NO")


_TRAINER = "transformers.trainer:Trainer"
PATCHES: list[Record] = [
    Hook("transformers.utils.import_utils", _without_hub_kernels, optional=True),
    shows_device("transformers.modeling_utils:ModuleUtilsMixin.device"),
    shows_device("transformers.training_args:TrainingArguments.device"),
    shows_device("transformers.pipelines.base:Pipeline.device"),
    takes_devices("transformers.modeling_utils:PreTrainedModel.from_pretrained"),
    takes_devices("transformers.pipelines:pipeline"),
    takes_devices("transformers.pipelines.base:Pipeline.__init__"),
    at_boundary(f"{_TRAINER}._save_rng_state", wrap_unless_native(_save_rng_state)),
    at_boundary(f"{_TRAINER}._load_rng_state", wrap_unless_native(_load_rng_state)),
]
