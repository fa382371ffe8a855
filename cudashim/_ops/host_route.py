"""The one route through the host: copy an operator's tensors there, compute, and copy back.

It serves float64 where a device has none, operators that a device has no kernel for, and calls
that a vendor's kernel is known to refuse. Each use is counted and timed, and strict refuses it.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._core import private, state, usage
from .._core.errors import StrictError
from .._core.registry import Support, emulated, unsupported
from .._core.wrappers import Args, Kwargs
from . import graph_recording

if TYPE_CHECKING:
    from torch.library import OpOverload

HOST = torch.device("cpu")
move = private.TensorBase.to  # below every patch
NO_KERNEL = emulated("the device has no kernel for it, so it is computed on the host")
_NOT_REPLAYED = unsupported(
    "it runs on the host, so a CUDA graph would not replay it",
    "Call it outside the capture, or switch CUDA graphs off.",
)
# Arguments that CUDA's kernels also take from the host.
_METADATA = ("lengths", "input_lengths", "target_lengths", "batch_sizes", "lr", "scalars")
# By operator, the position of a result that CUDA leaves on the host.
_HOST_RESULTS = {"aten::_pack_padded_sequence": 1}
_SECONDS_BEFORE_A_WARNING = 30.0
_seconds = 0.0
_host_generator_lock = threading.RLock()


class Carrier:
    """How tensors get to the host and back. This one copies them."""

    def download(self, tensor: Tensor) -> Tensor:
        return move(tensor, HOST)

    def upload(self, values: Tensor, device: torch.device) -> Tensor:
        return move(values, device)

    def write_back(self, tensor: Tensor, values: Tensor) -> None:
        """Give `tensor` what an operator has written to its host copy."""
        if tensor.layout is not torch.strided:
            tensor.resize_as_sparse_(self.upload(values, tensor.device))
        elif tensor.shape != values.shape:
            tensor.resize_(values.shape)
        tensor.copy_(values)


COPYING = Carrier()


class _Parameter(NamedTuple):
    is_written: bool
    may_be_on_host: bool
    takes_a_tensor: bool


@functools.cache
def _parameters(op: OpOverload) -> dict[str, _Parameter]:
    """What the route needs to know of an operator's schema, in the order of its arguments."""
    name = op._schema.name
    copies = name in ("aten::copy_", "aten::_foreach_copy_")
    takes_numbers = private.should_allow_numbers_as_tensors(op._opname)

    def describe(argument: torch.Argument) -> _Parameter:
        declared = argument.alias_info is not None and argument.alias_info.is_write
        # Batch norm's schemas do not declare that they update these.
        undeclared = argument.name in ("running_mean", "running_var") and "backward" not in name
        is_index = argument.name == "indices" and isinstance(argument.type, torch.ListType)
        return _Parameter(
            declared or undeclared,
            copies or is_index or argument.name in _METADATA,
            isinstance(argument.type, torch.TensorType) and not takes_numbers,
        )

    return {argument.name: describe(argument) for argument in op._schema.arguments}


@functools.cache
def is_view(op: OpOverload) -> bool:
    aliases = [result.alias_info for result in op._schema.returns[:1]]
    return any(alias is not None and not alias.is_write for alias in aliases)


def tensors_in(*values: Any) -> Iterator[Tensor]:
    """The tensors among an operator's arguments, which nest only in lists and tuples."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(*value)


def map_tensors(function: Callable[[Tensor], Any], value: object) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        return type(value)([map_tensors(function, item) for item in value])
    return value


def common_device(tensors: Iterator[Tensor]) -> torch.device | None:
    """The one device of these tensors. As on CUDA, a host scalar goes with any."""
    found = {tensor.device for tensor in tensors if tensor.dim() or not tensor.is_cpu}
    if len(found) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{' and '.join(sorted(map(str, found)))}!"
        )
    return found.pop() if found else None


def _destination(op: OpOverload, given: Kwargs) -> torch.device:
    """Where an operator's results belong."""
    parameters = _parameters(op)
    device = given.get("device")
    if device is None:
        bound = (value for name, value in given.items() if not parameters[name].may_be_on_host)
        device = common_device(tensors_in(*bound))
    if device is None:
        return next(iter(tensors_in(*given.values()))).device
    return with_index(device)


def with_index(device: torch.device | str) -> torch.device:
    """The device that a tensor lands on when it is sent to this one."""
    device = torch.device(device)
    if device.index is None and state.backend and device.type == state.backend.device_type:
        return state.backend.device(state.backend.current_device())
    return device


def is_tracing() -> bool:
    """Whether a compiler is running operators on fake tensors, which compute nothing."""
    return private.get_dispatch_mode(private.TorchDispatchModeKey.FAKE) is not None


@contextlib.contextmanager
def accounted(call: str, support: Support, computes: bool = True) -> Iterator[None]:
    """Count and time a piece of work on the host. Strict allows it only if it merely moves data."""
    global _seconds
    if state.backend is None or is_tracing():
        yield
        return
    if computes and state.settings.strict:
        raise StrictError(
            f"cudashim: {call} would run on the host, since on {state.backend.name} "
            f"{support.reason}. Run without strict to allow this."
        )
    if graph_recording.is_capturing():
        usage.note(call, _NOT_REPLAYED)
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    _seconds += seconds
    if state.recording:
        with state.lock:
            usage.note(call, support)
            row = usage.rows[call, support.reason]
            row["seconds"] = row.get("seconds", 0.0) + seconds
    if _seconds > _SECONDS_BEFORE_A_WARNING:
        usage.warn_once(
            f"work that {state.backend.name} cannot do has taken {_seconds:.0f} s on the host so "
            f"far, lately {call}: {support.reason}. Run with --report to list it.",
            key="time on the host",
        )


@contextlib.contextmanager
def drawing_for(device: torch.device, generator: torch.Generator | None) -> Iterator[None]:
    """Have the host draw on behalf of a device's generator, which moves on; the host's does not.

    So seeding the GPU, and restoring its state as activation checkpointing does, both work.
    """
    if is_tracing():
        yield
        return
    draws = private.VariableFunctions.empty(3, dtype=torch.float32, device=device)
    parts = draws.uniform_(generator=generator).tolist()
    seed = sum(int(part * 2**21) << 21 * place for place, part in enumerate(parts))
    with _host_generator_lock:
        before = torch.default_generator.get_state()
        torch.default_generator.manual_seed(seed ^ seed >> 32)  # it uses the low 32 bits
        try:
            yield
        finally:
            torch.default_generator.set_state(before)


def compute(
    op: OpOverload,
    args: Args,
    kwargs: Kwargs,
    support: Support,
    carrier: Carrier = COPYING,
    computes: bool = True,
) -> Any:
    """Run an operator, in any of its forms, with the host's kernel. Call it below autograd."""
    parameters = _parameters(op)
    given = {**dict(zip(parameters, args, strict=False)), **kwargs}
    device = _destination(op, given)
    copies: dict[int, Tensor] = {}  # one for each tensor, however often it is passed

    def download(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = carrier.download(tensor)
        return copies[id(tensor)]

    def for_host(name: str, value: object) -> Any:
        if name == "generator" or (name == "device" and device.type == "meta"):
            return value if name == "device" else None
        if name == "device":
            return HOST
        if parameters[name].takes_a_tensor and isinstance(value, (int, float, complex)):
            # torch unwraps the number that it had made a tensor of, on the way to Python.
            dtype = torch.result_type(next(tensors_in(*given.values())), value)
            return private.VariableFunctions.scalar_tensor(value, dtype=dtype, device=HOST)
        return map_tensors(download, value)

    drawing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if torch.Tag.nondeterministic_seeded in op.tags:
        drawing = drawing_for(device, given.get("generator"))
    with accounted(f"torch.ops.{op}", support, computes), private.DisableAutocast():
        on_host = {name: for_host(name, value) for name, value in given.items()}
        with drawing:
            result = op(*list(on_host.values())[: len(args)], **{k: on_host[k] for k in kwargs})
        written: dict[int, Tensor] = {}  # by its host copy
        for tensor in tensors_in(*(v for k, v in given.items() if parameters[k].is_written)):
            values = copies[id(tensor)]
            written[id(values)] = tensor
            if values is not tensor:
                carrier.write_back(tensor, values)
        if op._schema.name in _HOST_RESULTS:
            values = result[_HOST_RESULTS[op._schema.name]]
            written[id(values)] = values

        def deliver(values: Tensor) -> Tensor:
            if id(values) in written:
                return written[id(values)]
            return values if device.type in ("cpu", "meta") else carrier.upload(values, device)

        return map_tensors(deliver, result)
