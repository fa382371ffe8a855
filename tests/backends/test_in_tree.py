"""The xpu and mps backends against torch's real modules for them. Only the native layer below is faked."""

from harness import run

CHECK = """
import inspect, types, warnings
from unittest import mock
import torch, cudashim
from cudashim._backends import discovery

calls = []
def native(**functions):
    for name, result in functions.items():
        setattr(torch._C, name, lambda *args, name=name, result=result: calls.append((name, *args)) or result)

def check_declared_names(module, backend):
    for name in backend.lacks.split():
        unused_streams = torch.__version__ >= "2.16" and module is torch.mps and "stream" in name.lower()
        assert unused_streams or (module, name) == (torch.mps, "Event") or not hasattr(module, name), name
    for name in backend.extras.split():
        assert hasattr(module, name) or torch.__version__ < "2.13", name
warnings.simplefilter("ignore")
"""


def test_xpu():
    source = """
check_declared_names(torch.xpu, discovery.known["xpu"])
stats = {"allocated_bytes": {"all": {"current": 5, "peak": 6}}, "reserved_bytes": {"all": {"current": 7, "peak": 8}}}
native(_xpu_getDeviceCount=2, _xpu_init=None, _xpu_getDevice=0, _xpu_setDevice=None, _xpu_synchronize=None,
       _xpu_emptyCache=None, _xpu_memoryStats=stats, _xpu_resetPeakMemoryStats=None, _xpu_getMemoryInfo=(3, 9))
torch._C._has_xpu = True
torch.xpu._get_device_properties = lambda index: types.SimpleNamespace(
    name=f"Arc {index}", total_memory=9, gpu_subslice_count=32, has_fp64=index == 0, has_fp16=True,
    has_bfloat16_conversions=True)
generators = torch.xpu.default_generators = (torch.Generator(), torch.Generator())
cudashim.install("xpu")

assert torch.cuda.is_available() and torch.cuda.device_count() == 2 and torch.cuda.current_device() == 0
torch.cuda.init()
assert cudashim.real_device("cuda:1") == torch.device("xpu:1")
properties = torch.cuda.get_device_properties("cuda:1")
assert (properties.name, properties.multi_processor_count, properties.major) == ("Arc 1", 32, 8)
assert [cudashim.supports_dtype(torch.float64, index) for index in (0, 1)] == [True, False]
assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_reserved(1), torch.cuda.mem_get_info()) == (5, 8, (3, 9))
calls.clear()
torch.cuda.set_device("cuda:1"); torch.cuda.synchronize(1); torch.cuda.empty_cache(); torch.cuda.reset_peak_memory_stats(1)
for call in [("_xpu_setDevice", 1), ("_xpu_synchronize", 1), ("_xpu_emptyCache",), ("_xpu_resetPeakMemoryStats", 1)]:
    assert call in calls, (call, calls)
torch.cuda.manual_seed_all(4)
assert [generator.initial_seed() for generator in generators] == [4, 4] and torch.cuda.initial_seed() == 4
torch.cuda.set_rng_state(torch.Generator().manual_seed(9).get_state(), "cuda:0")
assert generators[0].initial_seed() == 9 and torch.equal(torch.cuda.get_rng_state(1), generators[1].get_state())
with torch.autocast("cuda"):
    assert torch.is_autocast_enabled("xpu") and torch.get_autocast_dtype("xpu") is torch.float16
assert torch.amp.GradScaler()._device == "xpu"
torch.backends.cudnn.deterministic = True
assert torch.backends.mkldnn.deterministic

# Streams, events and graphs are C types that a CPU build lacks, so their calls are checked against the signatures.
for function, args, kwargs in [
    (torch.xpu.Stream.__new__, [None], {"priority": 0}), (torch.xpu.Event.__new__, [None], {"enable_timing": True}),
    (torch.xpu.Event.record, [None, "stream"], {}), (torch.xpu.Event.wait, [None, "stream"], {}),
    (torch.xpu.current_stream, [0], {}), (torch.xpu.set_stream, ["stream"], {}),
    *([(torch.xpu.graph, ["graph"], {"pool": None, "stream": None})] if hasattr(torch.xpu, "graph") else []),
]:
    inspect.signature(function).bind(*args, **kwargs)
print("checked")
"""
    assert run(CHECK + source, shim=False).stdout == "checked\n"


def test_mps():
    source = """
check_declared_names(torch.mps, discovery.known["mps"])
generator = torch.Generator()
native(_mps_is_available=True, _mps_deviceSynchronize=None, _mps_emptyCache=None, _mps_currentAllocatedMemory=5,
       _mps_driverAllocatedMemory=7, _mps_recommendedMaxMemory=9, _mps_get_default_generator=generator,
       _mps_setMemoryFraction=None, _mps_get_name="Apple M9", _mps_get_core_count=10)
torch._C._has_mps = True
if hasattr(torch.mps, "current_stream"):  # 2.16, whose Stream class is native too
    torch.mps.current_stream = lambda: types.SimpleNamespace(stream_id=0)
cudashim.install("mps")

assert torch.cuda.device_count() == 1 and torch.cuda.get_device_name() in ("Apple M9", "Apple GPU")
assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_reserved(), torch.cuda.mem_get_info()) == (5, 7, (2, 9))
assert not cudashim.supports_dtype(torch.float64)
calls.clear()
torch.cuda.set_device(0); torch.cuda.synchronize("cuda:0"); torch.cuda.empty_cache()
torch.cuda.set_per_process_memory_fraction(0.5, 0)
start, end = torch.cuda.Event(enable_timing=True, blocking=True), torch.cuda.Event(enable_timing=True)
with torch.cuda.stream(torch.cuda.Stream()):
    start.record(); end.record(torch.cuda.current_stream()); end.wait(); end.synchronize()
assert start.elapsed_time(end) > 0  # on the host: timing its own events can hang
for call in [("_mps_deviceSynchronize",), ("_mps_emptyCache",), ("_mps_setMemoryFraction", 0.5)]:
    assert call in calls, (call, calls)
torch.cuda.manual_seed_all(4)
assert generator.initial_seed() == torch.cuda.initial_seed() == 4
torch.cuda.set_rng_state(torch.Generator().manual_seed(9).get_state())
assert generator.initial_seed() == 9 and torch.equal(torch.cuda.get_rng_state(), generator.get_state())
with torch.autocast("cuda"):
    assert torch.is_autocast_enabled("mps") and torch.get_autocast_dtype("mps") is torch.float16
print("checked")
"""
    assert run(CHECK + source, shim=False).stdout == "checked\n"
