"""An emulated graph. Capture notes each operator, and replay runs it again on the same memory."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._core import dispatch, private, state
from .._core.wrappers import Args, Kwargs, argument
from .graph_memory import Block, Blocks, Part

if TYPE_CHECKING:
    from torch._ops import OpOverload

    from .._backends.base import Backend

_aten = torch.ops.aten
_EMPTY = (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty)
_COPIES = (_aten.copy_.default, _aten._to_copy.default)


class _Step(NamedTuple):
    op: Any  # an operator, or a function that `record_call` was given
    args: Args
    kwargs: Kwargs
    outputs: list[torch.Tensor | Part | None]  # None for one that the operator writes in place
    rewinders: list[Callable[[], Any]]
    random_state: tuple[Any, Any] | None  # a generator, and the state that it drew from
    blocks: frozenset[Block] = frozenset()  # those of its parts


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in private.tree_leaves(values) if isinstance(value, torch.Tensor)]


def _frozen(op: OpOverload, values: Any, blocks: Blocks) -> Any:
    """What a step keeps of its arguments."""

    def freeze(tensor: torch.Tensor) -> torch.Tensor | Part:
        # A kernel is launched with a host scalar's value. Only a copy is given its address.
        if tensor.dim() == 0 and not is_on_device(tensor) and op not in _COPIES:
            return tensor.detach().clone()
        return blocks.stand_in(tensor)

    return private.tree_map_only(torch.Tensor, freeze, values)


def _settled(step: _Step) -> _Step:
    """At the end of a capture: with tensors for those parts whose memory is still in use."""
    held = private.tree_map_only(Part, Part.if_kept, (step.args, step.kwargs, step.outputs))
    blocks = frozenset(each.block for each in private.tree_leaves(held) if isinstance(each, Part))
    return step._replace(args=held[0], kwargs=held[1], outputs=held[2], blocks=blocks)


def _written(op: OpOverload, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    if op.namespace == "c10d":  # their schemas declare no writes
        return _tensors(args[0])
    given = {
        **dict(zip((parameter.name for parameter in op._schema.arguments), args, strict=False)),
        **kwargs,
    }
    names = [p.name for p in op._schema.arguments if p.alias_info and p.alias_info.is_write]
    # Batch norm's schemas do not declare that they update these.
    return _tensors([given.get(name) for name in (*names, "running_mean", "running_var")])


def _waits_for_a_value(op: OpOverload, args: Args, kwargs: Kwargs) -> bool:
    if op is _aten.index.Tensor:
        return any(index is not None and index.dtype is torch.bool for index in args[1])
    if op is _aten._to_copy.default:
        downloads = not args[0].is_cpu and str(kwargs.get("device")) == "cpu"
        return downloads and not kwargs.get("non_blocking")
    if op is _aten.copy_.default:
        downloads = args[0].is_cpu and isinstance(args[1], torch.Tensor) and not args[1].is_cpu
        return downloads and not argument(args, kwargs, 2, "non_blocking")
    if "repeat_interleave" in op.name() and kwargs.get("output_size") is not None:
        return False
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags


def _is_composite(op: OpOverload) -> bool:
    """Autograd takes these apart before a mode sees them, but inference_mode skips it."""
    has_kernel = functools.partial(dispatch.has_kernel, op.name())
    return has_kernel("CompositeImplicitAutograd") and not has_kernel(dispatch.own_key())


def _given_generator(args: Args, kwargs: Kwargs) -> Any:
    given = (*args, *kwargs.values())
    return next((value for value in given if isinstance(value, torch.Generator)), None)


def _rewinders(op: OpOverload, args: Args, kwargs: Kwargs) -> list[Callable[[], Any]]:
    """What takes back the random numbers that an operator is about to draw."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return []
    if (given := _given_generator(args, kwargs)) is not None:
        return [functools.partial(given.set_state, given.get_state())]
    return default_rewinders()


def _random_state(op: OpOverload, args: Args, kwargs: Kwargs) -> tuple[Any, Any] | None:
    """`graphsafe_set_state` may point the generator at another state before the replay."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return None
    backend, generator = state.bound(), _given_generator(args, kwargs)
    if generator is None and backend.offers("default_generators"):
        generator = backend.default_generators()[backend.current_device()]
    try:
        return generator and (generator, generator.graphsafe_get_state())
    except RuntimeError:  # then it cannot be pointed elsewhere either
        return None


@contextlib.contextmanager
def _drawing_as_captured(step: _Step) -> Iterator[None]:
    if step.random_state is None:
        yield
        return
    generator, captured = step.random_state
    present = generator.graphsafe_get_state()
    generator.graphsafe_set_state(captured)
    try:
        yield
    finally:
        generator.graphsafe_set_state(present)


def default_rewinders() -> list[Callable[[], Any]]:
    backend = state.bound()
    if not backend.offers("get_rng_state"):
        return []
    index = backend.current_device()
    return [functools.partial(backend.set_rng_state, backend.get_rng_state(index), index)]


def _run(op: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    result = op(*args, **kwargs)
    # The wait that followed a collective was no operator, and is not recorded.
    if getattr(op, "namespace", None) == "c10d":
        work = private.distributed_c10d.Work.unbox(private.tree_leaves(result)[-1])
        if work is not None:
            work.wait()
    return result


def is_on_device(tensor: torch.Tensor) -> bool:
    return tensor.device.type == state.bound().device_type


class _Recorder(private.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.own_memory: set[int] = set()
        self.blocks = Blocks()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import Dynamo

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_composite(op):  # `to` and `reshape` call themselves views, but may copy
            with self:
                return op._op_dk(private.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        inputs = _tensors((args, kwargs))
        on_device = any(map(is_on_device, inputs))
        if on_device and _waits_for_a_value(op, args, kwargs):
            raise RuntimeError(
                "CUDA error: operation not permitted when stream is capturing "
                f"({op} waits for a value)"
            )
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        written = _written(op, args, kwargs)
        older = [t for t in written if t.untyped_storage().data_ptr() not in self.own_memory]
        for tensor in older:
            if on_device or not tensor.is_cpu:
                self.overwritten.append((tensor.detach(), tensor.clone()))
        rewinders = _rewinders(op, args, kwargs)
        result = op(*args, **kwargs)
        outputs = _tensors(result)
        if op.overloadpacket in _EMPTY and result.layout is torch.strided:
            # A kernel that is only recorded will not fill it, and it may be read as indices.
            result.zero_()
        if on_device or any(map(is_on_device, outputs)):
            fresh: list[torch.Tensor | Part | None] = [None] * len(outputs)
            for number, tensor in enumerate(outputs):
                if not any(tensor is other for other in written):
                    self.own_memory.add(tensor.untyped_storage().data_ptr())
                    if is_on_device(tensor) and state.bound().has_storages():
                        self.blocks.add(tensor, inputs)
                    fresh[number] = self.blocks.stand_in(tensor)
            args, kwargs = _frozen(op, (args, kwargs), self.blocks)
            self.steps.append(
                _Step(op, args, kwargs, fresh, rewinders, _random_state(op, args, kwargs))
            )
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
        steps = self._recorder.steps
        if not steps:
            warnings.warn("The CUDA Graph is empty: no GPU work was captured.", stacklevel=3)
        # A real capture runs nothing, so a captured optimizer step must not have moved the weights.
        with torch.inference_mode():
            while self._recorder.overwritten:
                tensor, before = self._recorder.overwritten.pop()
                tensor.copy_(before)
            steps[:] = map(_settled, steps)
        self._last_uses = {block: step for step in steps for block in step.blocks}
        for step in reversed(steps):
            with _drawing_as_captured(step):
                while step.rewinders:
                    step.rewinders.pop()()

    def replay(self) -> None:
        if self._recorder is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        memory: dict[Block, torch.UntypedStorage] = {}

        def placed(part: Part) -> torch.Tensor:
            return part.over(memory[part.block])

        with torch.inference_mode(), private.DisableAutocast():
            for step in self._recorder.steps:
                given = step.args, step.kwargs
                if step.blocks:
                    given = private.tree_map_only(Part, placed, given)
                with _drawing_as_captured(step):
                    results = _tensors(_run(step.op, *given))
                for output, result in zip(step.outputs, results, strict=True):
                    if isinstance(output, Part) and output.block not in memory:
                        memory[output.block] = output.receive(result)
                    elif output is not None:
                        (placed(output) if isinstance(output, Part) else output).copy_(result)
                for block in step.blocks:
                    if self._last_uses[block] is step:
                        del memory[block]


def record_call(function: Callable[..., None], tensors: Sequence[torch.Tensor] | None) -> bool:
    """Have the graph that this thread is capturing call `function` at each replay, and not now.

    It is for work that is no operator, such as a program's own kernel. The function is given
    `tensors`; None means that it holds addresses instead. Returns False if there is no emulated
    graph, or if the call comes from inside an operator, which is then what is recorded.
    """
    with private.disable_current_modes() as modes:
        recorder = next((mode for mode in modes if isinstance(mode, _Recorder)), None)
        if recorder is None:
            return False
        if tensors is None:
            recorder.blocks.keep_all()
        parts = tuple(map(recorder.blocks.stand_in, tensors or ()))
        recorder.steps.append(_Step(function, parts, {}, [], [], None))
    return True


def has_own_graphs(backend: Backend) -> bool:
    return bool(backend.graph_class and (not backend.loaded or backend.offers(backend.graph_class)))


def is_capturing() -> bool:
    backend = state.bound()
    if has_own_graphs(backend):
        return bool(backend.module.is_current_stream_capturing())
    return Recording.in_progress > 0
