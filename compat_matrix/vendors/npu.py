"""torch_npu. The quirks are those of the 2.13.0 wheel."""

import os
import pickle
import re
import types

import torch
from torch.optim import optimizer
from torch.serialization import _is_zipfile, _legacy_load, _open_file_like
from torch.utils.data import dataloader

from . import common
from .common import calls, refuse_cuda


def read_visible(count):
    value = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    listed = common.listed_ids(value and re.match(r"[0-9,]*", value)[0], count)
    return listed if listed == sorted(listed) else []


class GradScaler(torch.amp.GradScaler):
    def __init__(self, init_scale=2.0**16, dynamic=True, **more):
        super().__init__("npu", init_scale, **more)

    def step(self, optimizer, *args, **kwargs):
        if self._enabled and getattr(optimizer, "_step_supports_amp_scaling", False):
            return optimizer.step(*args, grad_scaler=self, **kwargs)
        return super().step(optimizer, *args, **kwargs)

    def state_dict(self):
        return {**super().state_dict(), "dynamic": True}

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self._dynamic = state_dict["dynamic"]


def differences(sim):
    absent = dict.fromkeys(["major", "minor", "warp_size", "is_integrated", "gcnArchName"])
    return {
        **common.starting_as_cuda_does(sim),
        **common.starting_for_autocast(sim),
        **common.counting_through_the_driver(
            sim, read_visible, "_device_count_ascend_hal", "PYTORCH_HAL_BASED_NPU_CHECK"
        ),
        "get_device_capability": lambda device=None: None,
        "get_device_name": lambda device_name=None: sim.get_device_name(device_name),
        "get_device_properties": lambda device_name=None: common.properties(
            sim, device_name, multi_processor_count=40, L2_cache_size=192 << 20, **absent
        ),
        "is_bf16_supported": lambda including_emulation=False: True,
        "can_device_access_peer": lambda device_id, peer_device_id: device_id != peer_device_id,
        "utilization": lambda device=None: 7,
        "mstx": common.markers(),
        "matmul": types.SimpleNamespace(allow_hf32=False),
        "conv": types.SimpleNamespace(allow_hf32=True),
        "random": sim,
        "amp": types.SimpleNamespace(GradScaler=GradScaler),
    }


def load(f, map_location=None, pickle_module=None, *, weights_only=None, **more):
    refuse_cuda(map_location)
    with _open_file_like(f, "rb") as file:
        if not _is_zipfile(file):
            return _load_old_format(file, map_location, weights_only is not False)
    return _torch_load(f, map_location, pickle_module, weights_only=weights_only, **more)


def _load_old_format(file, map_location, weights_only):
    if weights_only:
        return _legacy_load(file, map_location, torch._weights_only_unpickler, encoding="utf-8")
    if not isinstance(map_location, (str, torch.device)):
        return _legacy_load(file, map_location, pickle, encoding="utf-8")
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(map_location), _legacy_load(file, "cpu", pickle)
    )


def module_to(self, *args, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    refuse_cuda(device)
    npu.is_available()
    calls.append("Module.to")

    def convert(tensor):
        more = {"memory_format": layout} if layout and tensor.dim() == 4 else {}
        return tensor.to(
            device, dtype if tensor.is_floating_point() else None, non_blocking, **more
        )

    return self._apply(convert)


def foreach_devices():
    npu.get_device_name(npu.current_device())
    return ["cuda", "xpu", "npu"]


def start_workers(self, loader):
    if os.environ.get("ASCEND_RT_VISIBLE_DEVICES") != "":
        npu.synchronize()
    _torch_start_workers(self, loader)


def tensor_metadata(tensor):
    private = {"npu_format_/NCHW": True} if tensor.is_npu else {}
    return {**_torch_metadata(tensor), **private}


def without_channels_last(function):
    def checked(*args, **kwargs):
        result = function(*args, **kwargs)
        if result.is_npu and kwargs.get("memory_format") is torch.channels_last:
            raise RuntimeError("Only contiguous_format or preserve_format is supported.")
        return result

    return checked


def npu_fusion_attention(*args, **kwargs):
    """transformers imports this name."""
    raise NotImplementedError("the simulator has no vendor kernels")


npu = common.load(
    "npu",
    f"{common.CACHING} default_stream init",
    differences,
    "NPUGraph",
    collectives="hccl",
    read_visible=read_visible,
)
_Workers = dataloader._MultiProcessingDataLoaderIter
_torch_load, torch.load = torch.load, load
_torch_start_workers, _Workers.__init__ = _Workers.__init__, start_workers
_torch_metadata = torch._utils.get_tensor_metadata
torch._utils.get_tensor_metadata = tensor_metadata
torch.nn.Module.to = module_to
optimizer._get_foreach_kernels_supported_devices = foreach_devices
common.refuse_complex(
    "Tensor self not implemented for DT_COMPLEX64",
    "index.Tensor",
    "gather",
    "_index_put_impl_",
    "index_add",
)
if common.CHECKS_HOT_CALLS:
    for owner, name in ((torch.Tensor, "to"), (torch.Tensor, "contiguous"), (torch, "empty")):
        setattr(owner, name, without_channels_last(getattr(owner, name)))
