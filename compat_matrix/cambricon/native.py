"""`torch_mlu._MLUC`, the plugin's compiled module, over the simulator. It has two cards.

Graphs, profiling and shared memory are left out. Their names raise when they are used.
"""

import sys
import types
from unittest import mock

import torch
import torch.distributed as dist

from cudashim import _device
from cudashim._device import device_module as sim
from cudashim._ops import host_device

_switches = {"cnmatmul_allow_tf32": False, "cnnl_allow_tf32": True, "mlufusion_enabled": True}
_storage_copy, _storage_is_shared = torch.UntypedStorage.copy_, torch.UntypedStorage.is_shared


def _visible(count):
    listed = sys.modules["torch_mlu.mlu"]._parse_visible_devices()
    return listed[: next((n for n, card in enumerate(listed) if card >= count), None)]


# The plugin itself registers the device's module and methods.
with (
    mock.patch("torch._register_device_module"),
    mock.patch("torch.utils.generate_methods_for_privateuse1_backend"),
):
    _device.load("mlu", float64=False, read_visible=_visible)


def _initExtension():
    host_device.equip("mlu", "cncl")


def _mlu_init():
    sim.init()
    torch.mlu.default_generators = sim.default_generators


def _mlu_exchangeDevice(index):
    previous = -1 if index < 0 else sim.current_device()
    sim.set_device(index)
    return previous


def _get_device_properties(index):
    facts = vars(sim.get_device_properties(index))
    return types.SimpleNamespace(**facts, major=5, minor=0, multi_processor_count=8)


def _mlu_memoryStats(index):
    nested = {}
    for key, value in sim.memory_stats(index).items():
        *path, last = key.split(".")
        level = nested
        for part in path:
            level = level.setdefault(part, {})
        level[last] = value
    return nested


def _identity(stream):
    return stream.stream_id, stream.device_index, stream.device_type


class _MLUStreamBase(sim.Stream):
    def __new__(cls, priority=0, **identity):
        return super().__new__(cls, priority=priority, **identity)

    mlu_stream = property(lambda self: self.stream_id)


class _MLUEventBase:
    """It wraps torch's event, whose subclasses torch's streams refuse."""

    def __new__(cls, enable_timing, blocking, interprocess):
        self = torch.Event.__new__(cls, "mlu")
        self.inner = sim.Event(enable_timing)
        return self

    def record(self, stream):
        self.inner.record(stream)

    def wait(self, stream):
        self.inner.wait(stream)

    def query(self):
        return self.inner.query()

    def synchronize(self):
        self.inner.synchronize()

    def elapsed_time(self, end):
        return self.inner.elapsed_time(end.inner)


def _get_version():
    return "r2.4 over a mock"


_mlu_getDeviceCount, _mlu_getDevice = sim.device_count, sim.current_device
_mlu_setDevice, _mlu_maybeExchangeDevice = sim.set_device, _mlu_exchangeDevice
_mlu_synchronize, _mlu_sleep, _mlu_emptyCache = sim.synchronize, sim._sleep, sim.empty_cache
_mlu_mem_get_info, _mlu_setMemoryFraction = sim.mem_get_info, sim.set_per_process_memory_fraction
_mlu_resetPeakMemoryStats = sim.reset_peak_memory_stats
_mlu_resetAccumulatedMemoryStats = sim.reset_accumulated_memory_stats


def _mlu_getCurrentMLUStream(index):
    return _identity(sim.current_stream(index))


def _mlu_getDefaultStream(index):
    return _identity(sim.default_stream(index))


def _mlu_setStream(**identity):
    return sim.set_stream(torch.Stream(**identity))


def _mlu_canDeviceAccessPeer(index, peer):
    return index != peer


def _mlu_isCurrentStreamCapturing():
    return False


def _mlu_ipc_collect():
    return None


_untyped_storage_copy, _is_shared = _storage_copy, _storage_is_shared
_cnpx = mock.Mock(["mark", "rangePush", "rangePop", "rangeStart", "rangeEnd"])
_c10d_mlu = types.SimpleNamespace(**vars(dist))  # the plugin has its own copy of torch's reducer


# The plugin reads these operators as it is imported.
for _name in ("get_plan_cache_size", "get_plan_cache_max_size", "set_plan_cache_max_size"):
    torch.library.define(f"torch_mlu::_cnfft_{_name}", "(int index, int size=0) -> int")
# It is written for torch 2.4, and swaps the code of this method, which is now a closure.
torch.optim.Optimizer._cuda_graph_capture_health_check = lambda self: None


def __getattr__(name):
    switch = name[len("_get_") :]
    if name.startswith("_get_") and switch in _switches:
        return lambda: _switches[switch]
    if name.startswith("_set_") and switch in _switches:
        return lambda value: _switches.update({switch: value})
    if name.startswith("__") or name in ("_mlu_isInBadFork", "ProcessGroupCNCL", "_cnrt"):
        raise AttributeError(name)

    def refuse(*args, **kwargs):
        raise NotImplementedError(f"MOCK LIMIT: torch_mlu._MLUC.{name}")

    return type(name, (), {"__init__": refuse})
