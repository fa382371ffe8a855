"""What the profiles share. It is installed inside each one's package."""

import ctypes
import functools
import os
import types
import warnings

import torch

from cudashim import _device

DEVICES = int(os.environ.get("PROFILE_DEVICES", "2"))
# Checks on calls that every step makes are off unless asked for, or they would flatter benchmarks.
CHECKS_HOT_CALLS = "PROFILE_CHECK_HOT_CALLS" in os.environ
_library = torch.library.Library("aten", "IMPL")
calls = []  # of the vendor's markers, graphs and compiler, for tests to read

# torch needs these of any plugin, and tests need the last two.
ALWAYS = """_initialized _lazy_init _is_in_bad_fork get_amp_supported_dtype manual_seed_all
    device_count is_available manual_seed get_rng_state set_rng_state current_device device
    is_initialized kernel_count physical_id"""
MOST = """Stream Event current_stream set_stream stream synchronize set_device initial_seed
    is_current_stream_capturing memory_stats memory_allocated max_memory_allocated memory_reserved
    mem_get_info reset_peak_memory_stats reset_accumulated_memory_stats get_device_name
    get_device_properties is_bf16_supported get_rng_state_all set_rng_state_all"""
CACHING = f"{MOST} empty_cache set_per_process_memory_fraction"


def autoload():
    """The entry point. Importing the package has done the work."""


def listed_ids(value, count):
    """The usual rule: up to the first entry that is no device, and none if one repeats."""
    if value is None:
        return list(range(count))
    listed = []
    for entry in value.split(","):
        if not entry.isdecimal() or int(entry) >= count:
            break
        listed.append(int(entry))
    return listed if len(set(listed)) == len(listed) else []


def refuse_cuda(device):
    if str(device).startswith("cuda"):
        raise ValueError(f"Expected the plugin's own device, but got: {device}")


def properties(sim, device, **more):
    return types.SimpleNamespace(**{**vars(sim.get_device_properties(device)), **more})


def markers():
    def marker(name):
        return lambda *args: calls.append((name, *args)) or len(calls)

    names = ("mark", "range_push", "range_pop", "range_start", "range_end")
    return types.SimpleNamespace(**{name: marker(name) for name in names})


def counting_through_the_driver(sim, read_visible, function, switch):
    """Until the runtime starts, device_count asks the driver, as is_available does if told to."""

    def driver_count():
        return len(read_visible(DEVICES))

    def device_count():
        return sim.device_count() if sim.is_initialized() else driver_count()

    def is_available():
        return device_count() > 0 if os.environ.get(switch) == "1" else sim.is_available()

    return {function: driver_count, "device_count": device_count, "is_available": is_available}


def starting_for_autocast(sim):
    def get_amp_supported_dtype():
        sim.init()
        return [torch.float16, torch.bfloat16]

    return {"get_amp_supported_dtype": get_amp_supported_dtype}


def starting_as_cuda_does(sim):
    """The runtime reads the allocator's settings as it starts, and is no use after a fork."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    spoilt = []
    os.register_at_fork(after_in_child=lambda: spoilt.append(sim.is_initialized()))

    def lazy_init():
        if any(spoilt):
            raise RuntimeError("Cannot re-initialize the device in forked subprocess")
        if not sim.is_initialized():
            settings = getenv(b"PYTORCH_CUDA_ALLOC_CONF") or getenv(b"PYTORCH_ALLOC_CONF") or b""
            if b"backend:" in settings:
                raise ValueError("Unrecognized key 'backend' in Accelerator allocator config.")
            sim.init()

    def current_device():
        lazy_init()
        return sim.current_device()

    return {
        "_lazy_init": lazy_init,
        "_is_in_bad_fork": lambda: any(spoilt),
        "is_initialized": lambda: sim.is_initialized() and not any(spoilt),
        "current_device": current_device,
    }


def _graph_names(graph_class):
    from cudashim._ops.graph_recording import Recording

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

    names = {graph_class: Graph, "graph": graph, "graph_pool_handle": lambda: (0, 1)}
    return {**names, "is_current_stream_capturing": lambda: bool(Recording.in_progress)}


def load(name, borrowed, differences, graph_class=None, **device):
    """Register the device. Its module has the simulator's `borrowed` names and `differences`."""

    def dress(sim):
        module = types.ModuleType(f"{__package__}.{name}")
        vars(module).update({each: getattr(sim, each) for each in f"{ALWAYS} {borrowed}".split()})
        vars(module).update(differences(sim))

        def on_demand(wanted):
            if graph_class and wanted in ("graph", "graph_pool_handle", graph_class):
                vars(module).update(_graph_names(graph_class))
                return vars(module)[wanted]
            if graph_class and wanted == "default_generators":
                return sim.default_generators
            raise AttributeError(f"module 'torch.{name}' has no attribute {wanted!r}")

        module.__getattr__ = on_demand
        return module

    collectives = device.pop("collectives", "simccl")
    module = _device.load(name, dress=dress, **{"devices": DEVICES, "float64": False, **device})
    from cudashim._ops import host_device

    host_device.equip(name, collectives)
    return module


def run_out_of_memory_plainly(words):
    """The allocator's error is a RuntimeError in these words, and no `torch.OutOfMemoryError`."""
    torch.OutOfMemoryError.__init__ = lambda self, *args: RuntimeError.__init__(self, words)
    members = {"__module__": "torch", "__init__": RuntimeError.__init__}
    unrelated = type("OutOfMemoryError", (RuntimeError,), members)
    torch.OutOfMemoryError = torch.cuda.OutOfMemoryError = unrelated


def refuse_complex(words, *operators):
    """Kernels that take no complex tensor. Before 2.9, torch cannot put one before another."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)

    def kernel(simulators, tensor, *args, **kwargs):
        if tensor.is_complex():
            raise RuntimeError(words)
        return simulators.call_boxed(keys, tensor, *args, **kwargs)

    for name in operators if hasattr(torch.library, "get_kernel") else ():
        refusing = functools.partial(
            kernel, torch.library.get_kernel(f"aten::{name}", "PrivateUse1")
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _library.impl(name, refusing, "PrivateUse1")


def rename_device(vendor, device_type):
    """torch keeps its own devices' names from plugins. The shipped backend differs in no more."""
    from cudashim._backends import discovery

    shipped = discovery.known[vendor]
    discovery.known[vendor] = type(shipped.__name__, (shipped,), {"device_type": device_type})
