"""The simulator, wearing a vendor's profile. `profiles.py` installs this file as that vendor's plugin package.

A profile has only names that the vendor has, with its signatures, result types and quirks, as read from its
source. It is evidence about the shim's handling of those, and never about hardware.
"""

import os
import re
import sys
import types

import torch

from cudashim import _sim

VENDOR = (
    "hpu" if __name__.startswith("habana") else __name__.removeprefix("torch_").removeprefix("sim")
)
# torch's in-tree device names cannot be given to a plugin.
NAME = VENDOR if VENDOR in ("npu", "mlu", "musa") else f"sim{VENDOR}"
DEVICES = 1 if VENDOR == "mps" else int(os.environ.get("PROFILE_DEVICES", "2"))
calls = []  # of the vendor's markers and graphs, for tests to read

# torch needs these of any plugin, and tests need the last two.
ALWAYS = """_initialized _lazy_init _is_in_bad_fork get_amp_supported_dtype manual_seed_all device_count is_available
    manual_seed get_rng_state set_rng_state current_device device is_initialized kernel_count physical_id"""
MOST = """Stream Event current_stream set_stream stream synchronize set_device initial_seed
    is_current_stream_capturing memory_stats memory_allocated max_memory_allocated memory_reserved mem_get_info
    reset_peak_memory_stats reset_accumulated_memory_stats get_device_name get_device_properties is_bf16_supported
    get_rng_state_all set_rng_state_all"""
CACHING = "empty_cache set_per_process_memory_fraction"
BORROWED = {
    "npu": f"{MOST} {CACHING} default_stream init",
    "mlu": f"{MOST} {CACHING} default_stream init",
    "musa": f"{MOST} {CACHING} default_stream",
    "xpu": f"{MOST} {CACHING} init",
    "hpu": f"{MOST} default_stream init",
    "mps": "empty_cache",
}


def read_visible(count):
    everything = list(range(count))
    variables = {
        "npu": ["ASCEND_RT_VISIBLE_DEVICES"],
        "mlu": ["CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        "musa": ["MUSA_VISIBLE_DEVICES"],
        "xpu": ["ZE_AFFINITY_MASK"],
        "hpu": ["HABANA_VISIBLE_MODULES"],
        "mps": [],
    }[VENDOR]
    value = next((os.environ[name] for name in variables if name in os.environ), None)
    if value is None or (VENDOR == "xpu" and value in ("", "default")):
        return everything
    if VENDOR == "xpu":
        return [index for index in everything if str(index) in value.split(",")]
    if VENDOR == "npu":
        value = re.match(r"[0-9,]*", value)[0]
    listed = []
    for entry in value.split(","):
        if not entry.isdecimal() or int(entry) >= count:
            break
        listed.append(int(entry))
    repeats = len(set(listed)) != len(listed)
    return [] if repeats or (VENDOR == "npu" and listed != sorted(listed)) else listed


def graph_names(prefix):
    from cudashim._patches.cuda.graph_recording import Recording

    class Graph(Recording):
        def replay(self):
            calls.append("replay")
            super().replay()

    class graph:
        def __init__(self, vendor_graph, pool=None, stream=None, auto_dispatch_capture=False):
            assert isinstance(vendor_graph, Graph) and isinstance(auto_dispatch_capture, bool)
            self.graph = vendor_graph

        def __enter__(self):
            self.graph.capture_begin()

        def __exit__(self, *exc_info):
            self.graph.capture_end()

    names = {f"{prefix}Graph": Graph, "graph": graph, "graph_pool_handle": lambda: (0, 1)}
    return {**names, "is_current_stream_capturing": lambda: bool(Recording.in_progress)}


def markers():
    names = ("mark", "range_push", "range_pop", "range_start", "range_end")
    return types.SimpleNamespace(
        **{n: lambda *args, n=n: calls.append((n, *args)) or len(calls) for n in names}
    )


def differences(sim):
    def properties(device, **more):
        return types.SimpleNamespace(**vars(sim.get_device_properties(device)), **more)

    def plain_event(enable_timing=False):
        return sim.Event(enable_timing)

    if VENDOR == "npu":
        present_but_none = dict.fromkeys(
            ["major", "minor", "warp_size", "is_integrated", "gcnArchName"]
        )
        return {
            "get_device_capability": lambda device=None: None,
            "get_device_name": lambda device_name=None: sim.get_device_name(device_name),
            "get_device_properties": lambda device_name=None: properties(
                device_name, multi_processor_count=40, L2_cache_size=192 << 20, **present_but_none
            ),
            "is_bf16_supported": lambda including_emulation=False: True,
            "can_device_access_peer": lambda device_id, peer_device_id: device_id != peer_device_id,
            "utilization": lambda device=None: 7,
            "mstx": markers(),
            "matmul": types.SimpleNamespace(allow_hf32=False),
            "conv": types.SimpleNamespace(allow_hf32=True),
            "random": sim,
            "amp": types.SimpleNamespace(
                GradScaler=lambda init_scale=2.0**16, dynamic=True, **more: torch.amp.GradScaler(
                    NAME, init_scale, **more
                )
            ),
        }
    if VENDOR in ("mlu", "musa"):
        major, minor = (5, 0) if VENDOR == "mlu" else (2, 2)
        shared = {
            "get_device_capability": lambda device=None: (major, minor),
            "get_device_properties": lambda device: properties(
                device, major=major, minor=minor, multi_processor_count=8
            ),
        }
        return (
            {**shared, "is_bf16_supported": lambda: True, "cnpx": markers()}
            if VENDOR == "mlu"
            else shared
        )
    if VENDOR == "xpu":
        fields = {
            "has_fp64": False,
            "has_fp16": True,
            "gpu_subslice_count": 32,
            "last_level_cache_size": 16 << 20,
        }
        return {
            "get_device_capability": lambda device=None: fields,
            "get_device_properties": lambda device=None: properties(
                device, is_integrated_gpu=False, **fields
            ),
            "Event": plain_event,
        }
    if VENDOR == "hpu":
        return {
            "device_count": lambda: len(read_visible(DEVICES)),
            "is_available": lambda: bool(read_visible(DEVICES)),
            "set_device": lambda device: os.environ.update(
                HLS_MODULE_ID=str(read_visible(DEVICES)[device])
            ),
            "get_device_capability": lambda device=None: "1.19.0",
            "get_device_properties": lambda device=None: "(sramBaseAddress=0, dramSize=0)",
            "get_device_name": lambda device=None: "GAUDI2",
            "memory_stats": lambda device=None: {
                "InUse": sim.memory_allocated(),
                "Limit": sim.mem_get_info()[1],
            },
            "max_memory_reserved": lambda device=None: sim.memory_stats()[
                "reserved_bytes.all.peak"
            ],
            "synchronize": lambda: sim.synchronize(),
            "is_bf16_supported": lambda: True,
            "Event": plain_event,
        }

    class Event:
        def __init__(self, enable_timing=False):
            self.event = sim.Event(enable_timing)
            self.query, self.synchronize = self.event.query, self.event.synchronize

        def record(self):
            self.event.record(sim.current_stream())

        def elapsed_time(self, end_event):
            return self.event.elapsed_time(end_event.event)

    return {
        "Event": Event,
        "synchronize": lambda: sim.synchronize(),
        "current_allocated_memory": lambda: sim.memory_allocated(),
        "driver_allocated_memory": lambda: sim.memory_reserved(),
        "recommended_max_memory": lambda: sim.mem_get_info()[1],
        "set_per_process_memory_fraction": lambda fraction: sim.set_per_process_memory_fraction(
            fraction
        ),
    }


def dress(sim):
    module = types.ModuleType(f"{__name__}.{NAME}")
    vars(module).update(
        {name: getattr(sim, name) for name in f"{ALWAYS} {BORROWED[VENDOR]}".split()}
    )
    vars(module).update(differences(sim))

    def on_demand(name):
        if VENDOR not in ("hpu", "mps") and name in (
            "graph",
            "graph_pool_handle",
            f"{VENDOR.upper()}Graph",
        ):
            vars(module).update(graph_names(VENDOR.upper()))
            return vars(module)[name]
        if VENDOR not in ("hpu", "mps") and name == "default_generators":
            return sim.default_generators
        raise AttributeError(f"module 'torch.{NAME}' has no attribute {name!r}")

    module.__getattr__ = on_demand
    return module


def read_one_module(count):
    """Gaudi gives a process one device, as index 0."""
    visible = read_visible(count)
    return [int(os.environ["HLS_MODULE_ID"])] if "HLS_MODULE_ID" in os.environ else visible[:1]


def refuse_cuda(device):
    if str(device).startswith("cuda"):
        raise ValueError(f"Expected a {NAME} device, but got: {device}")


def patch_torch():
    """What the plugins do to torch when they are imported."""
    load, to, init_process_group = torch.load, torch.Tensor.to, torch.distributed.init_process_group
    if VENDOR == "npu":

        def own_load(f, map_location=None, *args, **kwargs):
            refuse_cuda(map_location)
            return load(f, map_location, *args, **kwargs)

        def module_to(self, *args, **kwargs):
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
            refuse_cuda(device)
            calls.append("Module.to")
            return self._apply(
                lambda t: t.to(device, dtype if t.is_floating_point() else None, non_blocking)
            )

        torch.load, torch.nn.Module.to = own_load, module_to
    elif VENDOR == "musa":
        torch.Tensor.to = lambda self, *args, **kwargs: to(self, *args, **kwargs)
        torch.cuda._lazy_init = lambda: None
        priority, tagger, _ = torch.serialization._package_registry[1]
        torch.serialization._package_registry[1] = (
            priority,
            tagger,
            lambda storage, tag: refuse_cuda(tag),
        )
    elif VENDOR == "hpu":

        def without_device_id(
            backend, init_method=None, timeout=None, world_size=-1, rank=-1, store=None
        ):
            return init_process_group(backend, init_method, timeout, world_size, rank, store)

        torch.distributed.init_process_group = without_device_id


def npu_fusion_attention(*args, **kwargs):
    """transformers imports this name from torch_npu."""
    raise NotImplementedError("the simulator has no vendor kernels")


def autoload():
    """The entry point. Importing the package has done the work."""


_sim.load(
    NAME,
    devices=DEVICES,
    float64=VENDOR == "musa",
    collectives={
        "npu": "hccl",
        "hpu": "hccl",
        "mlu": "cncl",
        "musa": "mccl",
        "xpu": "simxccl",
        "mps": None,
    }[VENDOR],
    read_visible=read_one_module if VENDOR == "hpu" else read_visible,
    dress=dress,
)
patch_torch()

if NAME != VENDOR:
    from cudashim._backends import discovery

    # The libraries would look for the real torch.xpu, and torch reserves the name xccl.
    backend = discovery.known[VENDOR]
    backend.device_type, backend.own_packages, backend.profiler_activity = NAME, (), None
    backend.collectives = "simxccl" if VENDOR == "xpu" else backend.collectives
backend_class = sys.modules["cudashim._backends.discovery"].known[VENDOR]
backend_class.compile_backend = "aot_eager"  # a vendor's compiler cannot be simulated
