"""`torch.sim`: the module that torch expects of a device plugin."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from . import runtime

_Device = torch.device | str | int | None
_StreamBase = torch.Stream
_EventBase = torch.Event
_CYCLES_PER_SECOND = 1.41e9

# Activation checkpointing saves the random state only of a device that says this.
_initialized = True
_in_use = False  # as on real devices, counting them is not yet use


def _index(device: _Device) -> int:
    if isinstance(device, (str, torch.device)):
        device = torch.device(device)
        if device.type != runtime.name:
            raise ValueError(f"Expected a {runtime.name} device, but got: {device}")
        device = device.index
    index = current_device() if device is None else device
    if not 0 <= index < device_count():
        raise RuntimeError(
            f"{runtime.name} error: invalid device ordinal {index} ({device_count()} visible)"
        )
    return index


def _lazy_init() -> None:
    global _in_use
    runtime.start()
    _in_use = True


def _is_in_bad_fork() -> bool:
    return False


def init() -> None:
    _lazy_init()


def is_initialized() -> bool:
    return _in_use


def device_count() -> int:
    return len(runtime.start())


def _count_without_starting() -> int:
    return len(runtime.would_start_with())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return int(runtime.library.sim_current_device())


def set_device(device: _Device) -> None:
    if not (isinstance(device, int) and device < 0):
        torch._C._accelerator_setDeviceIndex(_index(device))


class device:
    def __init__(self, device: _Device) -> None:
        self.idx = device if isinstance(device, int) else _index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exc_info: object) -> None:
        set_device(self.prev_idx)


def physical_id(device: _Device = None) -> int:
    """Which device of the machine an index means, after the visibility variable."""
    return runtime.start()[_index(device)]


def kernel_count(device: _Device = None) -> int:
    """Kernels run so far on one device, or on all. Allocations, views and copies do not count."""
    indices = range(len(runtime.visible or ())) if device is None else [_index(device)]
    return sum(runtime.library.sim_kernel_count(index) for index in indices)


def get_device_name(device: _Device = None) -> str:
    return f"Simulated device {physical_id(device)}"


def get_device_properties(device: _Device = None) -> SimpleNamespace:
    return SimpleNamespace(name=get_device_name(device), total_memory=runtime.capacity)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


class Stream(_StreamBase):
    def __new__(cls, device: _Device = None, priority: int = 0, **identity: int) -> Stream:
        arguments: Any = identity or {
            "device": torch.device(runtime.name, _index(device)),
            "priority": priority,
        }
        return super().__new__(cls, **arguments)


class Event:
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        # torch.Stream's methods refuse subclasses of torch.Event.
        return _EventBase(runtime.name, enable_timing=enable_timing)


def _as_stream(stream: torch.Stream, stream_id: int) -> Stream:
    return Stream(
        stream_id=stream_id, device_index=stream.device_index, device_type=stream.device_type
    )


def current_stream(device: _Device = None) -> Stream:
    current = torch._C._accelerator_getStream(_index(device))
    return _as_stream(current, current.stream_id)


def default_stream(device: _Device = None) -> Stream:
    return _as_stream(current_stream(device), 0)


def set_stream(stream: torch.Stream) -> None:
    torch._C._accelerator_setStream(stream)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    with device(stream.device_index):
        previous = current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(previous)


def synchronize(device: _Device = None) -> None:
    torch._C._accelerator_synchronizeDevice(_index(device))


def _sleep(cycles: int) -> None:
    """Returns at once. The current stream is busy for that long, and holds up its waiters."""
    runtime.library.sim_keep_busy(ctypes.c_double(max(cycles, 0) / _CYCLES_PER_SECOND))


def is_current_stream_capturing() -> bool:
    return False


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield


def _as_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@_unobserved()
def share_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Move a storage's memory to where other processes can map it, and return it as the host's."""
    on_device = _as_bytes(storage)
    host: torch.Tensor = torch.ops.sim_runtime.as_host(on_device)
    if not host.untyped_storage().resizable() and not host.is_shared():
        raise RuntimeError(f"{runtime.name} cannot share borrowed memory. Clone the tensor first.")
    torch.ops.sim_runtime.follow(on_device, host.share_memory_())
    return host.untyped_storage()


@_unobserved()
def open_shared_storage(host: torch.UntypedStorage, device: _Device) -> torch.UntypedStorage:
    on_device: torch.Tensor = torch.ops.sim_runtime.as_device(_as_bytes(host), _index(device))
    return on_device.untyped_storage()


@functools.cache
@_unobserved()
def _generator(index: int) -> torch.Generator:
    generator: torch.Generator = torch.ops.sim_runtime.default_generator(index)
    return generator


def manual_seed(seed: int) -> None:
    _generator(current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    # Every index that could become visible: seeding must not start the device.
    for index in range(runtime.physical_count):
        _generator(index).manual_seed(int(seed))


def initial_seed() -> int:
    return _generator(current_device()).initial_seed()


def get_rng_state(device: _Device = None) -> torch.Tensor:
    return _generator(_index(device)).get_state()


def set_rng_state(new_state: torch.Tensor, device: _Device = None) -> None:
    _generator(_index(device)).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, new_state in enumerate(new_states):
        set_rng_state(new_state, index)


def __getattr__(name: str) -> tuple[torch.Generator, ...]:
    if name == "default_generators":
        return tuple(_generator(index) for index in range(device_count()))
    raise AttributeError(f"module 'torch.{runtime.name}' has no attribute {name!r}")


def memory_stats(device: _Device = None) -> dict[str, int]:
    keys = [
        f"{counter}.all.{field}"
        for counter in ("allocated_bytes", "reserved_bytes", "allocation")
        for field in ("current", "peak", "allocated", "freed")
    ] + ["num_ooms"]
    values = (ctypes.c_int64 * len(keys))()
    runtime.library.sim_memory_stats(_index(device), values)
    return dict(zip(keys, values, strict=True), num_alloc_retries=0)


def memory_allocated(device: _Device = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: _Device = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: _Device = None) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


def mem_get_info(device: _Device = None) -> tuple[int, int]:
    return runtime.capacity - memory_reserved(device), runtime.capacity


def empty_cache() -> None:
    runtime.library.sim_empty_cache()


def reset_peak_memory_stats(device: _Device = None) -> None:
    runtime.library.sim_reset_peaks(_index(device))


def reset_accumulated_memory_stats(device: _Device = None) -> None:
    runtime.library.sim_reset_totals(_index(device))


def set_per_process_memory_fraction(fraction: float, device: _Device = None) -> None:
    runtime.library.sim_set_fraction(_index(device), ctypes.c_double(fraction))
