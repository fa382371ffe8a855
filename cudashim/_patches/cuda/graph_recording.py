"""An emulated graph. Capture runs each operator once and notes it; replay runs it again on the same memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._core import state
from ..._core.registry import Replaceable

if TYPE_CHECKING:
    from ..._backends.base import Backend


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _frozen(values: Any) -> Any:
    """The same memory under metadata that later in-place view operators cannot change."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, values)


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    given = {
        **dict(zip((parameter.name for parameter in op._schema.arguments), args, strict=False)),
        **kwargs,
    }
    names = [p.name for p in op._schema.arguments if p.alias_info and p.alias_info.is_write]
    # Batch norm's schemas do not declare that they update these.
    return _tensors([given.get(name) for name in (*names, "running_mean", "running_var")])


@Replaceable
def is_on_device(tensor: torch.Tensor) -> bool:
    return tensor.device.type == state.bound().device_type


@Replaceable
def after_operator(
    inputs: list[torch.Tensor], written: list[torch.Tensor], fresh: list[torch.Tensor]
) -> None:
    """Told of each operator of a capture: its inputs, the older ones that it wrote to, its results."""


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, list[torch.Tensor | None]]] = []
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.own_memory: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import Dynamo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = _tensors((args, kwargs))
        on_device = any(map(is_on_device, inputs))
        reads_back = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.intersection(
            op.tags
        )
        if op is torch.ops.aten.index.Tensor:
            reads_back = {
                index for index in args[1] if index is not None and index.dtype is torch.bool
            }
        elif "repeat_interleave" in op.name() and kwargs.get("output_size") is not None:
            reads_back = set()
        if on_device and reads_back:
            raise RuntimeError(
                f"CUDA error: operation not permitted when stream is capturing ({op} waits for a value)"
            )
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        written = _written(op, args, kwargs)
        older = [t for t in written if t.untyped_storage().data_ptr() not in self.own_memory]
        for tensor in older:
            if on_device or not tensor.is_cpu:
                self.overwritten.append((tensor.detach(), tensor.clone()))
        result = op(*args, **kwargs)
        outputs = _tensors(result)
        made = [tensor for tensor in outputs if not any(tensor is other for other in written)]
        after_operator(inputs, older, made)
        if on_device or any(map(is_on_device, outputs)):
            fresh = [
                None if any(tensor is other for other in written) else tensor.detach()
                for tensor in outputs
            ]
            self.own_memory.update(
                tensor.untyped_storage().data_ptr() for tensor in fresh if tensor is not None
            )
            self.steps.append((op, _frozen(args), _frozen(kwargs), fresh))
        return result


class Recording:
    in_progress = 0

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._recorder: _Recorder | None = None

    def capture_begin(self, pool: Any = None) -> None:
        self._recorder = _Recorder()
        self._recorder.__enter__()
        Recording.in_progress += 1

    def capture_end(self) -> None:
        if self._recorder is None:
            raise RuntimeError("capture_end was called before capture_begin")
        Recording.in_progress -= 1
        self._recorder.__exit__(None, None, None)
        # Where a factory's tensor lives may be known only after the call.
        steps = self._recorder.steps
        steps[:] = [step for step in steps if any(map(is_on_device, _tensors(step[1:])))]
        # A real capture runs nothing, so a captured optimizer step must not have moved the weights.
        with torch.inference_mode():
            while self._recorder.overwritten:
                tensor, before = self._recorder.overwritten.pop()
                tensor.copy_(before)

    def replay(self) -> None:
        if self._recorder is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        with torch.inference_mode(), torch._C._DisableAutocast():
            for op, args, kwargs, outputs in self._recorder.steps:
                for output, result in zip(outputs, _tensors(op(*args, **kwargs)), strict=True):
                    if output is not None:
                        output.copy_(result)


def has_own_graphs(backend: Backend) -> bool:
    return bool(backend.graph_class and (not backend.loaded or backend.offers(backend.graph_class)))


def is_capturing() -> bool:
    backend = state.bound()
    if has_own_graphs(backend):
        return bool(backend.module.is_current_stream_capturing())
    return Recording.in_progress > 0
