"""Hugging Face's libraries believe in CUDA here, while tensors report cpu."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import devices, state, usage, views
from ..._core.registry import Record, degraded
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    converting,
    shown_property,
    wrap_unless_native,
)
from ..libraries.hugging_face import record
from . import on_host

_LIBRARIES = ("transformers", "accelerate", "diffusers")


def _map_on_host(device_map: Any) -> Any:
    """The libraries call torch.device(0), which raises on the cpu backend.

    There, every GPU is the host anyway.
    """
    if (
        device_map is None
        or str(device_map) in ("meta", "disk", "cpu")
        or not state.bound().on_host
    ):
        return device_map
    if isinstance(device_map, dict):
        return {name: place if place == "disk" else "cpu" for name, place in device_map.items()}
    return {"": "cpu"}


def _has_host_gpus() -> bool:
    return state.bound().on_host and state.bound().device_count() > 0


def _cuda_for_accelerate(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """Told that the accelerator is the CPU, accelerate would quietly drop float16."""
    return ("cuda", torch.cuda) if _has_host_gpus() else wrapped(*args, **kwargs)


def _as_tensors_report(device: Any) -> Any:
    """A library's device must equal that of the program's tensors, but not in its own eyes."""
    reader = views.outside_caller()
    is_library = reader is not None and views.within(views.module_of(reader.f_globals), _LIBRARIES)
    return devices.rename(device) if isinstance(device, torch.device) and not is_library else device


def _cuda_for_diffusers(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """Told that the accelerator is the CPU, diffusers refuses to offload or to map to CUDA."""
    return "cuda" if _has_host_gpus() else wrapped(*args, **kwargs)


def _launch_one_process(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """With one GPU, `accelerate launch` quietly starts one process, however many were asked for."""
    asked = argument(args, kwargs, 0, "args")
    count = (asked.num_processes or 1) // (asked.num_machines or 1)
    if count > 1 and not asked.cpu and _has_host_gpus() and state.bound().device_count() == 1:
        reason = (
            f"there is one device, so one process runs, not {count}. Give cudashim --devices "
            f"{count}"
        )
        usage.note("accelerate launch", degraded(reason))
    return wrapped(*args, **kwargs)


_HOLD_CUDA = (
    "transformers.training_args:TrainingArguments.device",
    "transformers.pipelines.base:Pipeline.device",
    "accelerate.accelerator:Accelerator.device",
    "accelerate.state:PartialState.device",
    "accelerate.state:AcceleratorState.device",
)
_MAP = converting("device_map", _map_on_host)
PATCHES: list[Record] = [
    *(record(target, shown_property(_as_tensors_report), when=on_host) for target in _HOLD_CUDA),
    # Each of these may be the first CUDA use, so it cannot wait for the backend.
    record("transformers.modeling_utils:PreTrainedModel.from_pretrained", _MAP, when=None),
    record("diffusers.models.modeling_utils:ModelMixin.from_pretrained", _MAP, when=None),
    record(
        "diffusers.utils.torch_utils:get_device", wrap_unless_native(_cuda_for_diffusers), when=None
    ),
    record(
        "accelerate.utils.launch:prepare_simple_launcher_cmd_env",
        wrap_unless_native(_launch_one_process),
        "accelerate.utils",
        when=None,
    ),
    record("accelerate.big_modeling:dispatch_model", _MAP, "accelerate", when=None),
    record("accelerate.big_modeling:load_checkpoint_and_dispatch", _MAP, "accelerate", when=None),
    record(
        "accelerate.utils.imports:get_torch_accelerator_backend",
        wrap_unless_native(_cuda_for_accelerate),
        when=None,
    ),
]
