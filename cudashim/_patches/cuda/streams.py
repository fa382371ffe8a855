"""Streams and events. A backend with no streams has one queue, where all work is in order."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, state, usage, views
from ..._core.registry import Patch, Record, emulated, if_offered, ignored, unsupported
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    class_for_legacy,
    refuse,
    stand_in,
    with_argument,
    wrap_always,
)
from ..._ops.graph_recording import is_capturing
from ..records import PublicNames
from . import probes

if TYPE_CHECKING:
    from torch.types import Device

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda")

STREAMS = if_offered("Stream", emulated("all work runs in one queue, in order"))
EVENTS = if_offered("Event", emulated("timed on the host, after waiting for the device"))

_TorchStream: Any = torch.Stream
_TorchEvent: Any = torch.Event
_ids = itertools.count(1)


class _Current(threading.local):
    def __init__(self) -> None:
        self.ids: dict[int, int] = {}  # device index: emulated stream


_current = _Current()


@state.on_uninstall
def _forget_current() -> None:
    global _current
    _current = _Current()  # for every thread


def _has_streams() -> bool:
    return state.bound().offers("Stream")


def _make(cls: type, index: int, stream_id: int, real: Any) -> Stream:
    identity = {
        "stream_id": stream_id,
        "device_index": index,
        "device_type": getattr(real, "device_type", 0),
    }
    stream: Stream = _TorchStream.__new__(cls, **identity)
    stream._real = real
    return stream


def _wrap(real: Any, index: int, cls: type | None = None) -> Stream:
    stream_id = real.stream_id if hasattr(real, "stream_id") else hash(real)
    return _make(cls or torch.cuda.Stream, index, stream_id, real)


def real_stream(stream: torch.Stream) -> Any:
    return getattr(stream, "_real", stream)


class Stream(_TorchStream):
    _real: Any  # the backend's stream, or None

    def __new__(cls, device: Device = None, priority: int = 0, **kwargs: Any) -> Stream:
        backend, index = state.bound(), devices.existing_index(kwargs.get("device_index", device))
        if not _has_streams():
            stream = _make(
                cls, index, kwargs["stream_id"] if "stream_id" in kwargs else next(_ids), None
            )
        else:
            with backend.on_device(index):
                stream = _wrap(backend.module.Stream(priority=priority, **kwargs), index, cls)
        stream._priority = priority
        return stream

    @property
    def device(self) -> torch.device:
        real = state.bound().device(self.device_index)
        return devices.show(real) if views.frame_is_legacy(views.caller()) else real

    @property
    def priority(self) -> int:
        return getattr(self, "_priority", 0)

    @property
    def cuda_stream(self) -> int:
        """An identifier, 0 for the default stream. It is no pointer for a CUDA library."""
        return int(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        if self._real is not None:
            self._real.wait_stream(real_stream(stream))

    def record_event(self, event: Any = None) -> Any:
        event = new_event() if event is None else event
        event.record(self)
        return event

    def query(self) -> bool:
        if self._real is None:
            self.synchronize()
        return self._real is None or bool(self._real.query())

    def synchronize(self) -> None:
        if self._real is None:
            state.bound().synchronize(self.device_index)
        else:
            self._real.synchronize()

    def is_capturing(self) -> bool:
        return is_capturing()

    def __enter__(self) -> Stream:
        context = StreamContext(self)
        context.__enter__()
        self.__dict__.setdefault("_contexts", []).append(context)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._contexts.pop().__exit__(*exc_info)

    def __eq__(self, other: object) -> bool:
        same = ("stream_id", "device_index")
        return isinstance(other, _TorchStream) and all(
            getattr(self, name) == getattr(other, name) for name in same
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.stream_id, self.device_index))

    def __repr__(self) -> str:
        return (
            f"<torch.cuda.Stream device=cuda:{self.device_index} cuda_stream={self.cuda_stream:#x}>"
        )


class Event(_TorchEvent):
    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Event:
        event: Event = _TorchEvent.__new__(cls, "cpu")
        backend = state.bound()
        event._real = (
            backend.module.Event(enable_timing=enable_timing) if backend.offers("Event") else None
        )
        event._timing, event._index, event._time = enable_timing, None, 0.0
        return event

    @property
    def device(self) -> torch.device | None:
        return None if self._index is None else devices.show(state.bound().device(self._index))

    @property
    def event_id(self) -> int:
        """An identifier, 0 until it is recorded. It is no handle that a CUDA library could use."""
        return 0 if self._index is None else id(self)

    cuda_event = event_id

    def _on_stream(self, method: Any, stream: torch.Stream) -> None:
        method(real_stream(stream)) if _has_streams() else method()

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = current_stream() if stream is None else stream
        self._index = stream.device_index
        if self._real is not None:
            self._on_stream(self._real.record, stream)
        elif self._timing:
            self.synchronize()
            self._time = time.perf_counter()

    def wait(self, stream: torch.Stream | None = None) -> None:
        if not _has_streams() or self._index is None:
            return
        if self._real is None:
            self.synchronize()
        else:
            self._real.wait(real_stream(current_stream() if stream is None else stream))

    def query(self) -> bool:
        if self._real is None:
            self.synchronize()
        return self._real is None or bool(self._real.query())

    def synchronize(self) -> None:
        if self._index is None:
            return
        if self._real is None:
            state.bound().synchronize(self._index)
        else:
            self._real.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._timing and end_event._timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._index is None or end_event._index is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if self._index != end_event._index:
            raise RuntimeError("CUDA error: invalid resource handle: the events' devices differ")
        if self._real is None:
            return float(end_event._time - self._time) * 1000
        return float(self._real.elapsed_time(end_event._real))

    def ipc_handle(self) -> None:
        usage.note("torch.cuda.Event.ipc_handle", _RAW_HANDLE)

    def __repr__(self) -> str:
        return f"<torch.cuda.Event {'uninitialized' if self._index is None else hex(id(self))}>"


def new_stream(*args: Any, **kwargs: Any) -> Stream:
    return Stream.__new__(torch.cuda.Stream, *args, **kwargs)  # type: ignore[arg-type]


def new_event(**options: Any) -> Event:
    return Event.__new__(torch.cuda.Event, **options)  # type: ignore[arg-type]


@cuda.function(STREAMS)
def current_stream(device: Device = None) -> Stream:
    index = devices.existing_index(device)
    if not _has_streams():
        return _make(torch.cuda.Stream, index, _current.ids.get(index, 0), None)
    return _wrap(state.bound().call("current_stream", index), index)


_first_streams: dict[int, Stream] = {}
state.on_uninstall(_first_streams.clear)


@cuda.function(STREAMS)
def default_stream(device: Device = None) -> Stream:
    backend, index = state.bound(), devices.existing_index(device)
    if not _has_streams():
        return _make(torch.cuda.Stream, index, 0, None)
    if backend.offers("default_stream"):
        return _wrap(backend.call("default_stream", index), index)
    # Without a default stream, the one that was current before any switch plays its part.
    return _first_streams.setdefault(index, current_stream(index))


@cuda.function(STREAMS)
def set_stream(stream: torch.Stream) -> None:
    if stream is None:
        return
    backend = state.bound()
    if _has_streams():
        default_stream(stream.device_index)
        backend.module.set_stream(real_stream(stream))
    else:
        _current.ids[stream.device_index] = stream.stream_id
    backend.set_device(stream.device_index)


class StreamContext:
    def __init__(self, stream: torch.Stream) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous = current_stream(self.stream.device_index), current_stream()
            set_stream(self.stream)

    def __exit__(self, *exc_info: object) -> None:
        if self.stream is not None:
            for previous in self._previous:
                set_stream(previous)


@cuda.function(STREAMS)
def stream(stream: torch.Stream) -> StreamContext:
    context: StreamContext = object.__new__(torch.cuda.StreamContext)  # type: ignore[assignment]
    context.stream = stream
    return context


@cuda.function(if_offered("_sleep", emulated("the host sleeps, in place of the stream")))
def _sleep(cycles: int) -> None:
    backend = state.bound()
    backend.check_index(None)
    if backend.offers("_sleep"):
        backend.module._sleep(cycles)
    else:
        time.sleep(max(cycles, 0) / (probes.CLOCK_KILOHERTZ * 1000))


def _record_stream(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> None:
    real = real_stream(args[0] if args else next(iter(kwargs.values())))
    if real is not None:
        wrapped(real)


def _generic_class(make_for_legacy: Any) -> Any:
    """torch.Stream and torch.Event take a device of any type."""

    def replace(original: Any, patch: Patch) -> type:
        def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
            if cls is not replacement:
                return original.__new__(cls, *args, **kwargs)
            if "stream_id" in kwargs or len(args) > 2 or not views.redirecting():
                return original(*args, **kwargs)
            asked = argument(args, kwargs, 0, "device")
            if views.frame_is_legacy(views.caller()):
                if asked is None or devices.means_cuda(asked):
                    return make_for_legacy(
                        asked, args[1:], {k: v for k, v in kwargs.items() if k != "device"}
                    )
            elif isinstance(asked, (str, torch.device)):
                args, kwargs = with_argument(args, kwargs, 0, "device", devices.rename(asked))
            return original(*args, **kwargs)

        replacement = stand_in(original, original, patch, __new__=__new__)
        return replacement

    return replace


_RAW_HANDLE = unsupported("a raw CUDA handle means nothing to this device")
classes = PublicNames(PATCHES, "torch.cuda.streams", "torch.cuda")
classes.add("Stream", class_for_legacy(Stream), STREAMS)
classes.add("Event", class_for_legacy(Event), EVENTS)
classes.add("ExternalStream", refuse, _RAW_HANDLE)
cuda.add("StreamContext", class_for_legacy(StreamContext), STREAMS)
cuda.add("get_stream_from_external current_blas_handle current_solver_handle", refuse, _RAW_HANDLE)
cuda.forward("set_sync_debug_mode", ignored("the backend does not report implicit waits"))
cuda.forward(
    "get_sync_debug_mode", ignored("the backend does not report implicit waits"), default=0
)
PATCHES += [
    Patch("torch:Tensor.record_stream", wrap_always(_record_stream), STREAMS),
    Patch("torch:Stream", _generic_class(lambda device, a, k: new_stream(device, *a, **k))),
    Patch("torch:Event", _generic_class(lambda device, a, k: new_event(**k))),
]
