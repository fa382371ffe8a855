"""diffusers: devices where they cross."""

from __future__ import annotations

from ..._core.registry import Record
from .hugging_face import shows_device, takes_devices

_PIPELINE = "diffusers.pipelines.pipeline_utils:DiffusionPipeline"
PATCHES: list[Record] = [
    shows_device("diffusers.models.modeling_utils:ModelMixin.device"),
    shows_device(f"{_PIPELINE}.device"),
    shows_device(f"{_PIPELINE}._execution_device"),
    takes_devices(f"{_PIPELINE}.to"),
    takes_devices(f"{_PIPELINE}.from_pretrained"),
    takes_devices(f"{_PIPELINE}.enable_model_cpu_offload"),
    takes_devices(f"{_PIPELINE}.enable_sequential_cpu_offload"),
    takes_devices("diffusers.utils.torch_utils:randn_tensor"),
    takes_devices("diffusers.hooks.group_offloading:apply_group_offloading", "diffusers.hooks"),
]
