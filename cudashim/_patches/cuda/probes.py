"""What programs ask about the GPU and the toolkit. NVIDIA-only facts get stated stand-ins."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..._backends.nominal import (
    CLOCK_KILOHERTZ,
    CUDA_VERSION,
    CUDNN_VERSION,
    NCCL_VERSION,
    capability,
    uuid_for,
)
from ..._backends.visibility import selection
from ..._core import devices, state
from ..._core.registry import Record, nominal, unsupported
from ..._core.wrappers import refuse, replace_for_legacy, value_for_legacy
from ..records import PublicNames
from ..tensors import legacy_types

if TYPE_CHECKING:
    from torch.types import Device

# An A100's, for the fields that the backend does not report.
_NOMINAL_FIELDS = {
    "multi_processor_count": 108,
    "L2_cache_size": 40 << 20,
    "clock_rate": CLOCK_KILOHERTZ,
    "memory_clock_rate": 1_215_000,
    "memory_bus_width": 5120,
    "warp_size": 32,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 163 << 10,
    "shared_memory_per_multiprocessor": 164 << 10,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
}

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda")
_CAPABILITY = nominal("8.0 where the device has bfloat16, else 7.0; set it with --capability")


class DeviceProperties:
    name: str
    major: int
    minor: int

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"cudashim: {state.bound().name} does not report the device property {name!r}"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceProperties) and repr(vars(self)) == repr(vars(other))

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        shown = ("name", "major", "minor", "total_memory", "multi_processor_count")
        fields = (f"{name}={vars(self)[name]!r}" for name in shown if name in vars(self))
        return f"_CudaDeviceProperties({', '.join(fields)})"


def _has_bfloat16(index: int) -> bool:
    return state.bound().supports_dtype(torch.bfloat16, index)


@cuda.function(_CAPABILITY, constant=True)
def get_device_capability(device: Device = None) -> tuple[int, int]:
    return capability(devices.existing_index(device))


@cuda.function(
    nominal("name and memory are the device's; fields that it does not report are an A100's"),
    constant=True,
)
def get_device_properties(device: Device = None) -> DeviceProperties:
    backend, index = state.bound(), devices.existing_index(device)
    major, minor = get_device_capability(index)
    fields = {**_NOMINAL_FIELDS, "name": backend.name, **backend.properties(index)}
    ids = selection.ids_in_use(backend)  # the program may have changed its variable since
    fields["uuid"] = uuid_for(fields.get("uuid"), ids[index] if index < len(ids) else str(index))
    return DeviceProperties(**fields, major=major, minor=minor, gcnArchName=fields["name"])


@cuda.function(constant=True)
def get_device_name(device: Device = None) -> str:
    return str(
        state.bound().properties(devices.existing_index(device)).get("name", state.bound().name)
    )


@cuda.function(constant=True)
def is_bf16_supported(including_emulation: bool = True) -> bool:
    if not state.bound().device_count():
        return False
    return _has_bfloat16(devices.existing_index()) and (
        including_emulation or get_device_capability() >= (8, 0)
    )


@cuda.function(_CAPABILITY, constant=True)
def is_tf32_supported() -> bool:
    return state.bound().device_count() > 0 and get_device_capability() >= (8, 0)


@cuda.function(_CAPABILITY)
def get_arch_list() -> list[str]:
    return ["sm_{}{}".format(*get_device_capability())] if state.bound().device_count() else []


@cuda.function(_CAPABILITY)
def get_gencode_flags() -> str:
    return " ".join(f"-gencode compute=compute_{arch[3:]},code={arch}" for arch in get_arch_list())


def _answer(value: object) -> Any:
    return replace_for_legacy(lambda *args, **kwargs: value)


_NO_SENSOR = unsupported("it reads NVIDIA's NVML, and the backend offers no such figure")
cuda.forward(
    "utilization memory_usage temperature power_draw clock_rate device_memory_used",
    _NO_SENSOR,
    per_device=True,
)
PublicNames(PATCHES, "torch.cuda.memory", "torch.cuda").add(
    "list_gpu_processes", refuse, _NO_SENSOR
)
cuda.add("has_half", None, nominal("describes this build of torch"))
cuda.add("has_magma", value_for_legacy(lambda: True), nominal("answered True"))
PublicNames(PATCHES, "torch.version").add(
    "cuda", value_for_legacy(lambda: CUDA_VERSION), nominal(f"says {CUDA_VERSION}")
)
PublicNames(PATCHES, "torch.version").add("hip", value_for_legacy(lambda: None))
PublicNames(PATCHES, "torch.cuda.nccl").add(
    "version", _answer(NCCL_VERSION), nominal("says 2.21.5")
)
PublicNames(PATCHES, "torch.backends.cuda").add(
    "is_built", _answer(True), nominal("answered True"), constant=True
)
cudnn = PublicNames(PATCHES, "torch.backends.cudnn")
cudnn.add("is_available", _answer(True), nominal("answered True"), constant=True)


@cudnn.function(nominal("true of a floating-point tensor on the GPU"))
def is_acceptable(tensor: torch.Tensor) -> bool:
    is_served = tensor.dtype in (torch.float16, torch.float32, torch.float64)
    return bool(torch.backends.cudnn.enabled) and is_served and legacy_types.is_on_gpu(tensor)


cudnn.add("version", _answer(CUDNN_VERSION), nominal(f"says {CUDNN_VERSION}"), constant=True)
