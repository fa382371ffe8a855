"""CUDA graphs: the backend's own, or a recording of operators that replay really runs again."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._core import ledger, patcher, private, state, usage
from ..._core.registry import DIRECT, Patch, Record, Support, emulated, ignored, unsupported
from ..._core.wrappers import Args, Kwargs, class_for_legacy, wrap_unless_native
from ..._ops.graph_recording import Recording, has_own_graphs, is_capturing
from ..records import PublicNames
from . import autocast, randomness, streams

if TYPE_CHECKING:
    from ..._backends.base import Backend

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.graphs", "torch.cuda")
_pools = itertools.count(1)
_health_checks: list[Patch] = []


def _support(backend: Backend) -> Support:
    if has_own_graphs(backend):
        return DIRECT
    return emulated("replay runs the recorded operators one by one, with no speed-up")


def _capture_support(backend: Backend) -> Support:
    if has_own_graphs(backend) or backend.has_storages():
        return _support(backend)
    return unsupported(
        "its tensors have no memory for a replay to write to",
        "Switch the program's CUDA graphs off.",
    )


def _health_check(
    wrapped: Callable[..., Any], optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs
) -> Any:
    """Without `capturable`, the step count stays on the host, and every replay would reuse it."""
    if torch.compiler.is_compiling() or not is_capturing():
        return wrapped(*args, **kwargs)
    if not all(group["capturable"] for group in optimizer.param_groups):
        raise RuntimeError(
            f"Attempting CUDA graph capture of step() for an instance of {type(optimizer).__name__}"
            " but param_groups' capturable is False."
        )
    return None


def _start_checking_optimizers() -> None:
    """Programs that make no graph do not pay for this wrapper in each step."""
    if not _health_checks:
        name = "_accelerator_graph_capture_health_check"
        if not hasattr(torch.optim.Optimizer, name):
            name = "_cuda_graph_capture_health_check"
        target = f"torch.optim.optimizer:Optimizer.{name}"
        _health_checks.append(Patch(target, wrap_unless_native(_health_check)))
        ledger.on_undo(_health_checks.clear)
        patcher.apply(_health_checks)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        backend = state.bound()
        _start_checking_optimizers()
        self._keep_graph = keep_graph
        self._real: Any = Recording()
        self._during_capture = contextlib.ExitStack()
        if has_own_graphs(backend):
            self._real = getattr(backend.module, backend.graph_class or "")()

    def capture_begin(
        self, pool: Any = None, capture_error_mode: str = "global", *more: Any, **options: Any
    ) -> None:
        if streams.current_stream() == streams.default_stream():
            raise RuntimeError(
                "CUDA graphs must be captured on a non-default stream. (However, after capture, "
                "it's ok to replay them on the default stream.)"
            )
        self._begin(pool)

    def _begin(self, pool: Any) -> None:
        self._real.capture_begin(pool=pool)
        # A recording sees only operators, so compiled functions run uncompiled meanwhile.
        if isinstance(self._real, Recording) and "torch._dynamo" in sys.modules:
            self._during_capture.enter_context(torch.compiler.set_stance("force_eager"))

    def capture_end(self) -> None:
        self._during_capture.close()
        self._real.capture_end()

    def replay(self) -> None:
        self._real.replay()

    def reset(self) -> None:
        self._real.reset()

    def instantiate(self) -> None:
        """A graph is ready to replay when its capture ends."""
        if not self._keep_graph:
            raise RuntimeError(
                "CUDAGraph::instantiate() is intended to be called by the user only when "
                "keep_graph=true"
            )

    def register_generator_state(self, generator: torch.Generator) -> None:
        """A recording needs no notice: it draws from the generator that each operator was given."""
        if not isinstance(self._real, Recording):
            self.__getattr__("register_generator_state")(randomness.as_torchs_own(generator))

    def enable_debug_mode(self) -> None:
        usage.note("torch.cuda.CUDAGraph.enable_debug_mode", ignored("it serves only debug_dump"))

    def pool(self) -> Any:
        return self._real.pool() if hasattr(self._real, "pool") else graph_pool_handle()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._real, name):
            return getattr(self._real, name)
        if name.startswith("_") or not hasattr(vars(type(self)).get("_stands_for"), name):
            raise AttributeError(name)
        refusal = unsupported("only CUDA has it")
        return lambda *args, **kwargs: usage.note(f"torch.cuda.CUDAGraph.{name}", refusal)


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
            self.cuda_graph._begin(self.pool)

    def __exit__(self, *exc_info: object) -> None:
        if self._context is not None:
            self._context.__exit__(*exc_info)
        else:
            self.cuda_graph.capture_end()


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
    if autocast.is_enabled() and torch.is_autocast_cache_enabled():
        raise RuntimeError(
            "make_graphed_callables does not support the autocast caching. "
            "Please set `cache_enabled=False`."
        )
    pairs = [(callables, sample_args)]
    if isinstance(callables, tuple):
        pairs = list(zip(callables, sample_args, strict=False))
    # CUDA's warm-up runs leave their mark on batch statistics and on the random state.
    for function, sample in pairs:
        for _ in range(num_warmup_iters):
            function(*sample)
    return callables


def _capturable_devices(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> list[str]:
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
            and backend.device_type != private.get_privateuse1_backend_name()
        ),
    )
)
