"""Collectives on held float64 tensors. Their bits travel as int32, and the host makes the sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._core import private, usage
from ..._core.registry import unsupported
from ..._core.wrappers import Args
from .. import host_route
from ..collectives.background_work import BackgroundWork
from ..host_route import HOST, map_tensors, move, tensors_in
from .held import ON_HOST, is_held, values_of

if TYPE_CHECKING:
    from torch.library import OpOverload

_c10d: Any = private.distributed_c10d
_BY_NAME: dict[str, Callable[..., Tensor]] = {
    "SUM": torch.sum,
    "AVG": torch.mean,
    "PRODUCT": torch.prod,
    "MIN": torch.amin,
    "MAX": torch.amax,
}
_REDUCTIONS = {int(getattr(dist.ReduceOp, name)): reduce for name, reduce in _BY_NAME.items()}


def _as_bits(tensor: Tensor) -> Tensor:
    """On the device, with one more dimension for the words of each number."""
    if not is_held(tensor):
        return tensor
    values = values_of(tensor).resolve_conj().resolve_neg()
    words = values.reshape(-1).contiguous().view(torch.int32)
    return move(words.view(*values.shape, values.element_size() // 4), tensor.device)


def _from_bits(bits: Tensor, dtype: torch.dtype) -> Tensor:
    return move(bits, HOST).view(-1).view(dtype).view(bits.shape[:-1])


def _finished(outputs: Any) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(list(tensors_in(outputs)))
    return _c10d._create_work_from_future(future).boxed()


def _reduced(tensor: Tensor, group: dist.ProcessGroup, kind: int) -> Tensor:
    """Every rank reduces the same numbers in the same order, so all get the same result."""
    bits = _as_bits(tensor)
    everyones = [torch.empty_like(bits) for _ in range(group.size())]
    group.allgather([everyones], [bits]).wait()
    return _REDUCTIONS[kind](torch.stack([_from_bits(part, tensor.dtype) for part in everyones]), 0)


def _kind_of_reduction(group: dist.ProcessGroup, given: dict[str, Any]) -> int:
    """Older torch cannot say which a boxed `ReduceOp` is, so there it is tried on known numbers."""
    if hasattr(given["reduce_op"], "op"):
        return int(given["reduce_op"].op())
    numbers = torch.arange(2, group.size() + 2, dtype=torch.float32, device=HOST)
    device = next(tensors_in(*given.values())).device
    trial = move(numbers[group.rank(), None], device)
    boxed = given["process_group"], given["reduce_op"]
    _c10d.Work.unbox(torch.ops.c10d.allreduce_([trial], *boxed, None, timeout=-1)[1]).wait()
    result = move(trial, HOST)[0]
    fitting = (kind for kind, reduce in _REDUCTIONS.items() if reduce(numbers, 0).isclose(result))
    return next(fitting, -1)  # none of ours


def _reduce(name: str, given: dict[str, Any]) -> None:
    group = _c10d.ProcessGroup.unbox(given["process_group"])
    kind = _kind_of_reduction(group, given)
    if kind not in _REDUCTIONS:
        advice = "Use SUM, AVG, PRODUCT, MIN or MAX."
        usage.note(f"torch.ops.c10d.{name}", unsupported("float64 has no such reduction", advice))
    first, second = list(given.values())[:2]
    outputs = list(tensors_in(first))
    if "scatter" not in name:
        results = [_reduced(tensor, group, kind) for tensor in outputs]
    elif name == "reduce_scatter_":  # a list of one part for each rank
        results = [
            [_reduced(part, group, kind) for part in parts][group.rank()] for parts in second
        ]
    else:
        wholes = (_reduced(tensor, group, kind) for tensor in tensors_in(second))
        results = [whole.view(group.size(), -1)[group.rank()] for whole in wholes]
    if given.get("root_rank", group.rank()) == group.rank():
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result.view(output.shape))


def _exchange(op: OpOverload, args: Args) -> Any:
    """Run a collective that only moves data. It writes to its first argument, unless it sends."""
    staged = map_tensors(_as_bits, args)
    result = op(*staged)
    work = _c10d.Work.unbox(result[-1] if isinstance(result, tuple) else result)
    if op._opname == "send":
        return result
    if work is None:  # the transfer is part of a batch, and starts only when that is complete
        advice = "Receive it with recv or irecv, or send it as tensor.cpu().view(torch.int64)."
        usage.note(f"torch.ops.{op}", unsupported("float64 cannot be received in a batch", advice))

    def finish() -> None:
        work.wait()
        for tensor, bits in zip(tensors_in(args[0]), tensors_in(staged[0]), strict=True):
            if is_held(tensor):
                values_of(tensor).copy_(_from_bits(bits, values_of(tensor).dtype))

    if op._opname == "recv_":  # waiting here would block a pair that receives before it sends
        return BackgroundWork(finish, is_send=False).boxed()
    finish()
    return result if op._opname == "recv_any_source_" else _finished(args[0])


def run(op: OpOverload, args: Args) -> Any:
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False))
    with host_route.accounted(f"torch.ops.{op}", ON_HOST, computes="reduce_op" in given):
        if "reduce_op" in given:
            _reduce(op._opname, given)
            work = _finished(args[0])
        else:
            work = _exchange(op, args)
    return (args[0], work) if len(op._schema.returns) == 2 else work
