"""torch.xpu, under the name simxpu. PROFILE_INTEGRATED lists the ids of integrated GPUs."""

import os
import types

import torch

from . import common

INTEGRATED = common.listed_ids(os.environ.get("PROFILE_INTEGRATED", ""), common.DEVICES)
FIELDS = {
    "has_fp64": False,
    "has_fp16": True,
    "gpu_subslice_count": 32,
    "last_level_cache_size": 16 << 20,
}


def without_integrated(ids):
    return [each for each in ids if each not in INTEGRATED] or ids


def read_visible(count):
    """The driver applies the mask, SYCL its selector to what is left, and torch its own rule."""
    mask = os.environ.get("ZE_AFFINITY_MASK", "")
    ids = [n for n in range(count) if mask in ("", "default") or str(n) in mask.split(",")]
    chosen = os.environ.get("ONEAPI_DEVICE_SELECTOR", "").removeprefix("level_zero:")
    if chosen not in ("", "gpu", "*"):
        ids = [each for position, each in enumerate(ids) if str(position) in chosen.split(",")]
    return without_integrated(ids)


def enumerate_through_sysman(mask):
    ids = without_integrated([each for each in mask if each < common.DEVICES])
    infos = [types.SimpleNamespace(is_integrated=each in INTEGRATED) for each in ids]
    torch.xpu._cached_zes_device_infos = infos
    return len(infos)


def differences(sim):
    def is_integrated(device):
        return sim.physical_id(device) in INTEGRATED

    def mem_get_info(device=None):
        if is_integrated(device):
            raise RuntimeError("The device doesn't support querying the available free memory.")
        return sim.mem_get_info(device)

    return {
        **common.starting_as_cuda_does(sim),
        "get_device_capability": lambda device=None: FIELDS,
        "get_device_properties": lambda device=None: common.properties(
            sim, device, is_integrated_gpu=is_integrated(device), **FIELDS
        ),
        "mem_get_info": mem_get_info,
        "Event": lambda enable_timing=False: sim.Event(enable_timing),
    }


common.load(
    "simxpu",
    f"{common.CACHING} init",
    differences,
    "XPUGraph",
    # torch reserves the name xccl. Without it, this is a build for Windows.
    collectives=None if "PROFILE_NO_XCCL" in os.environ else "simxccl",
    read_visible=read_visible,
)
common.rename_device("xpu", "simxpu")
torch.xpu._enum_zes_device_infos = enumerate_through_sysman
type(torch.backends.mkldnn).allow_tf32 = False  # a CPU build cannot set it
