"""A torch.distributed backend for a device that gloo does not know, by way of the host."""

from __future__ import annotations

import collections
import functools
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ..._core import dispatch, private
from .background_work import BackgroundWork

if TYPE_CHECKING:
    from torch._ops import OpOverload

_c10d: Any = private.distributed_c10d
_libraries: dict[str, torch.library.Library] = {}
# If gloo's thread drops the last reference to a tensor, it needs the GIL. Older torch holds the GIL
# while it joins that thread, so destroy_process_group would hang. The latest host copies are
# therefore kept, emptied.
_outlive_their_work: collections.deque[list[torch.Tensor]] = collections.deque(maxlen=16)

# Every other operator writes to its first argument.
_WRITE_NOTHING = ("barrier", "monitored_barrier_")
# These take the parts of every rank in one tensor.
_BY_SIZE = (
    *("_allgather_base_", "allgather_into_tensor_coalesced_"),
    *("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
)


def as_gloo_wants(tensor: torch.Tensor) -> Any:
    """NCCL asks only that sizes agree. gloo wants the parts stacked on the first dimension."""
    is_dense = isinstance(tensor, torch.Tensor) and not tensor.is_sparse
    return tensor.view(-1) if is_dense and tensor.is_contiguous() else tensor


def register(name: str, device_type: str, dispatch_key: str) -> None:
    """Make `name` the collective library of `device_type`."""

    def create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
        _register_kernels(device_type, dispatch_key)
        return _c10d.ProcessGroupGloo(store, rank, size, timeout)

    dist.Backend.register_backend(name, create, devices=[device_type])
    dist.Backend.default_device_backend_map[device_type] = name


def _register_kernels(device_type: str, dispatch_key: str) -> None:
    if dispatch_key in _libraries:
        return
    library = _libraries[dispatch_key] = torch.library.Library("c10d", "IMPL")
    for qualified in private.dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        op = getattr(torch.ops.c10d, name).default if namespace == "c10d" else None
        if op is not None and "ProcessGroup" in str(op._schema):
            kernel = functools.partial(_carry, name, op, device_type)
            dispatch.set_kernel(library, name, dispatch_key, kernel)


def _host_twin(boxed_group: Any, device_type: str) -> Any:
    """A group with the same gloo connection, registered for host tensors."""
    group = _c10d.ProcessGroup.unbox(boxed_group)
    twin = _c10d.ProcessGroup(group.rank(), group.size())
    connection = group._get_backend(torch.device(device_type))
    twin._register_backend(torch.device("cpu"), _c10d.ProcessGroup.BackendType.GLOO, connection)
    return twin.boxed()


def _carry(name: str, op: OpOverload, device_type: str, *args: Any) -> Any:
    def stage(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type != device_type:
            raise RuntimeError(
                f"Tensors must be on {device_type}, but {name} got one on {tensor.device}"
            )
        host = tensor.detach().cpu()
        if host.is_sparse:
            return host
        return as_gloo_wants(host.contiguous()) if name in _BY_SIZE else host.contiguous()

    staged = list(private.tree_map_only(torch.Tensor, stage, args))
    position = next(
        i for i, argument in enumerate(op._schema.arguments) if argument.name == "process_group"
    )
    staged[position] = _host_twin(args[position], device_type)
    result = op(*staged)
    if name in _WRITE_NOTHING:
        return result
    work = _c10d.Work.unbox(result[-1] if isinstance(result, tuple) else result)
    outputs = private.tree_leaves(args[0])
    # gloo uses the other ranks' tensors as scratch space in a reduction. NCCL leaves them alone.
    keeps_input = name == "send" or (
        name == "reduce_" and _c10d.ProcessGroup.unbox(args[position]).rank() != args[3]
    )

    def finish() -> None:
        work.wait()
        with torch.no_grad():
            for output, host in zip(outputs, private.tree_leaves(staged[0]), strict=True):
                if output.is_sparse and not keeps_input:
                    output.copy_(host)
                elif not keeps_input:
                    output.data.copy_(host.view(output.shape))
            copies: list[Any] = [
                value for value in private.tree_leaves(staged) if isinstance(value, torch.Tensor)
            ]
            _outlive_their_work.append([copy if copy.is_sparse else copy.set_() for copy in copies])

    if name in ("send", "recv_"):
        return BackgroundWork(finish, is_send=name == "send").boxed()
    finish()
    if name == "recv_any_source_":
        return result  # only gloo's own work knows the sender
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(outputs)
    done = _c10d._create_work_from_future(future).boxed()
    return (args[0], done) if isinstance(result, tuple) else done
