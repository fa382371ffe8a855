"""accelerate: devices where they cross, and a saved state that names CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import state
from ..._core.registry import Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from ..tensors import serialization
from .hugging_face import at_boundary, shows_device, takes_devices

_CUDA_KEY = "torch_cuda_manual_seed"
_BIG_MODELING = """dispatch_model cpu_offload cpu_offload_with_hook disk_offload
    load_checkpoint_and_dispatch"""


def _own_key() -> str:
    return f"torch_{state.bound().device_type}_manual_seed"


def _save_state(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    def rename(saved: dict[Any, Any]) -> dict[Any, Any]:
        return {_CUDA_KEY if key == _own_key() else key: value for key, value in saved.items()}

    with serialization.editing(rename):
        return wrapped(*args, **kwargs)


def _load(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    saved = wrapped(*args, **kwargs)
    if isinstance(saved, dict) and _CUDA_KEY in saved:
        saved.setdefault(_own_key(), saved[_CUDA_KEY])
    return saved


PATCHES: list[Record] = [
    shows_device("accelerate.accelerator:Accelerator.device"),
    shows_device("accelerate.state:PartialState.device"),
    shows_device("accelerate.state:AcceleratorState.device"),
    *(
        takes_devices(f"accelerate.big_modeling:{name}", "accelerate")
        for name in _BIG_MODELING.split()
    ),
    takes_devices(
        "accelerate.utils.modeling:load_checkpoint_in_model", "accelerate.utils", "accelerate"
    ),
    at_boundary("accelerate.accelerator:Accelerator.save_state", wrap_unless_native(_save_state)),
    at_boundary("accelerate.checkpointing:load", wrap_unless_native(_load)),
]
