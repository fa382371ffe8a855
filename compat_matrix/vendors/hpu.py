"""habana_frameworks.torch, under the name simhpu.

PROFILE_MODULES lists the module ids of a machine that has fewer than all eight.
"""

import enum
import functools
import os

import torch

from . import common
from .common import calls

PRESENT = common.listed_ids(os.environ.get("PROFILE_MODULES"), common.DEVICES)


def visible_modules():
    listed = common.listed_ids(os.environ.get("HABANA_VISIBLE_MODULES"), common.DEVICES)
    return [module for module in listed if module in PRESENT]


def read_one_module(count):
    """Gaudi gives a process one device, as index 0."""
    pinned = os.environ.get("HLS_MODULE_ID")
    return visible_modules()[:1] if pinned is None else [int(pinned)]


def set_device(device):
    if "PROFILE_MODULES" in os.environ and "HABANA_VISIBLE_MODULES" not in os.environ:
        assert device == 0, "As HABANA_VISIBLE_MODULES is not provided, only index 0 is supported."
    os.environ["HLS_MODULE_ID"] = str(visible_modules()[device])


def differences(sim):
    return {
        "device_count": lambda: len(visible_modules()),
        "is_available": lambda: bool(visible_modules()),
        "set_device": set_device,
        "get_device_capability": lambda device=None: "1.19.0",
        "get_device_properties": lambda device=None: "(sramBaseAddress=0, dramSize=0)",
        "get_device_name": lambda device=None: "GAUDI2",
        "memory_stats": lambda device=None: {
            "InUse": sim.memory_allocated(),
            "Limit": sim.mem_get_info()[1],
        },
        "max_memory_reserved": lambda device=None: sim.memory_stats()["reserved_bytes.all.peak"],
        "synchronize": lambda: sim.synchronize(),
        "random": Random(),
        "is_bf16_supported": lambda: True,
        "Event": lambda enable_timing=False: sim.Event(enable_timing),
    }


class Random:
    """`torch.hpu.random`, whose list of one generator `torch.hpu` does not export."""

    @property
    def default_generators(self):
        return list(common._device.device_module.default_generators)


def hpu_backend(graph, inputs):
    calls.append("hpu_backend")
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


# These pass for torch's, and take fewer arguments.
@functools.wraps(torch.distributed.init_process_group)
def init_process_group(backend, init_method=None, timeout=None, world_size=-1, rank=-1, store=None):
    return init_process_group.__wrapped__(backend, init_method, timeout, world_size, rank, store)


@functools.wraps(torch.distributed.new_group)
def new_group(ranks=None, timeout=None, backend=None, pg_options=None):
    return new_group.__wrapped__(ranks, timeout, backend, pg_options)


Activity = enum.Enum("HabanaProfilerActivity", "CPU CUDA HPU")


class profile(torch.profiler.profile):
    def __init__(self, *, activities=None, **more):
        activities = activities or (Activity.CPU, Activity.HPU)
        if Activity.HPU in activities:
            calls.append("trace")
        named = [kind.name for kind in activities if kind is not Activity.HPU]
        torchs = [getattr(torch._C._profiler.ProfilerActivity, name) for name in named]
        super().__init__(activities=torchs or None, **more)


common.load(
    "simhpu",
    f"{common.MOST} default_stream init",
    differences,
    collectives="hccl",
    read_visible=read_one_module,
)
common.rename_device("hpu", "simhpu")
common.run_out_of_memory_plainly("FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::1")
torch.distributed.init_process_group, torch.distributed.new_group = init_process_group, new_group
torch.profiler.profile, torch.profiler.ProfilerActivity = profile, Activity
