"""CUDA graphs: the backend's own, or a recording of operators that replay really runs again."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import torch

from ..._core import state, usage
from ..._core.registry import DIRECT, Patch, Record, Support, emulated, unsupported
from ..._core.wrappers import Args, Kwargs, class_for_legacy, wrap_unless_native
from ..records import PublicNames
from . import streams
from .graph_recording import Recording, has_own_graphs, is_capturing

if TYPE_CHECKING:
    from ..._backends.base import Backend

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.graphs", "torch.cuda")
_pools = itertools.count(1)


def _support(backend: Backend) -> Support:
    return (
        DIRECT
        if has_own_graphs(backend)
        else emulated("replay runs the recorded operators one by one, with no speed-up")
    )


def _capture_support(backend: Backend) -> Support:
    if has_own_graphs(backend) or backend.has_storages():
        return _support(backend)
    return unsupported(
        "its tensors have no memory for a replay to write to",
        "Switch the program's CUDA graphs off.",
    )


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        backend = state.bound()
        self._real = (
            getattr(backend.module, backend.graph_class or "")()
            if has_own_graphs(backend)
            else Recording()
        )

    def capture_begin(
        self, pool: Any = None, capture_error_mode: str = "global", *more: Any, **options: Any
    ) -> None:
        self._real.capture_begin(pool=pool)

    def capture_end(self) -> None:
        self._real.capture_end()

    def replay(self) -> None:
        self._real.replay()

    def reset(self) -> None:
        self._real.reset()

    def pool(self) -> Any:
        return self._real.pool() if hasattr(self._real, "pool") else graph_pool_handle()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(vars(type(self)).get("_stands_for"), name):
            raise AttributeError(name)
        if hasattr(self._real, name):
            return getattr(self._real, name)
        return lambda *args, **kwargs: usage.note(
            f"torch.cuda.CUDAGraph.{name}", unsupported("only CUDA has it")
        )


class graph:
    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: Any = None,
        stream: Any = None,
        capture_error_mode: str = "global",
        *more: Any,
        **options: Any,
    ) -> None:
        self.cuda_graph, self.pool, self._context = cuda_graph, pool, None
        if has_own_graphs(state.bound()):
            # By keyword: vendors order the later parameters differently.
            self._context = state.bound().module.graph(
                cuda_graph._real, pool=pool, stream=streams.real_stream(stream)
            )

    def __enter__(self) -> None:
        if self._context is not None:
            self._context.__enter__()
        else:
            state.bound().synchronize(state.bound().current_device())
            self.cuda_graph.capture_begin(self.pool)

    def __exit__(self, *exc_info: object) -> None:
        self.cuda_graph.capture_end() if self._context is None else self._context.__exit__(
            *exc_info
        )


@cuda.function(_support)
def graph_pool_handle() -> Any:
    backend = state.bound()
    return backend.module.graph_pool_handle() if has_own_graphs(backend) else (0, next(_pools))


@cuda.function(_support)
def is_current_stream_capturing() -> bool:
    return is_capturing()


@cuda.function(emulated("the callables run as they are, with the same results and no speed-up"))
def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    return callables


def _capturable_devices(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> list[str]:
    return [*wrapped(*args, **kwargs), state.bound().device_type]


cuda.add("CUDAGraph", class_for_legacy(CUDAGraph), _capture_support)
cuda.add("graph", class_for_legacy(graph), _capture_support)
_OPTIMIZERS = "adadelta adam adamax adamw asgd nadam radam rmsprop rprop"
PATCHES.append(
    Patch(
        "torch.optim.optimizer:_get_capturable_supported_devices",
        wrap_unless_native(_capturable_devices),
        aliases=tuple(f"torch.optim.{name}" for name in _OPTIMIZERS.split()),
        only_if=lambda backend: (
            not has_own_graphs(backend)
            and backend.device_type != torch._C._get_privateuse1_backend_name()
        ),
    )
)
