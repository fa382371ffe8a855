"""Seeds, random states and generators. The host's sequence is left alone."""

from __future__ import annotations

import contextlib
import copyreg
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from ..._backends.cpu import generators, sides
from ..._core import devices, ledger, state, usage, views
from ..._core.registry import DIRECT, Patch, Support, emulated, if_offered, unsupported
from ..._core.wrappers import (
    Args,
    Kwargs,
    Wrapper,
    argument,
    replace_for_legacy,
    stand_in,
    value_for_legacy,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..records import PublicNames, on_host

if TYPE_CHECKING:
    from ..._backends.base import Backend

PATCHES: list[Patch] = []
cuda = PublicNames(PATCHES, "torch.cuda.random", "torch.cuda")

_STATES = if_offered("get_rng_state", unsupported("the backend does not expose its random state"))
_seeds: dict[int | None, int] = {}  # the last seed of each device; None stands for all
_unseen_seed: int | None = None  # given before any accelerator was there to hear it


def _seeding(backend: Backend) -> Support:
    return (
        emulated("governs CUDA factories, but not dropout, which follows torch.manual_seed")
        if backend.on_host
        else DIRECT
    )


@cuda.function(_seeding)
def manual_seed(seed: int) -> None:
    backend = state.bound()
    backend.manual_seed(int(seed), every_device=False)
    _seeds[backend.current_device() if backend.started else 0] = int(seed)


def manual_seed_all(seed: int) -> None:
    state.bound().manual_seed(int(seed), every_device=True)
    _remember(int(seed))


def _remember(seed: int) -> None:
    _seeds.clear()
    _seeds[None] = seed


def _manual_seed_all(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        global _unseen_seed
        if state.patched and not views.frame_is_legacy(views.caller()):
            # This is torch.manual_seed, which seeds every real backend itself, but knows nothing of the cpu one.
            seed = int(argument(args, kwargs, 0, "seed"))
            _remember(seed)
            generators.seed_all(seed)
            _unseen_seed = (
                None if hasattr(torch, torch._C._get_privateuse1_backend_name()) else seed
            )
        return (
            for_program(*args, **kwargs)
            if views.frame_is_legacy(views.caller())
            else wrapped(*args, **kwargs)
        )

    for_program = replace_for_legacy(manual_seed_all)(original, patch)._self_legacy
    return Wrapper(original, call, patch, for_program)


def replay_seed(backend: Backend) -> None:
    """A plugin that loads after torch.manual_seed must not miss it."""
    if _unseen_seed is not None and backend.device_type == torch._C._get_privateuse1_backend_name():
        backend.manual_seed(_unseen_seed, every_device=True)


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(6), "little")


@cuda.function(_seeding)
def seed() -> None:
    manual_seed(_fresh_seed())


@cuda.function(_seeding)
def seed_all() -> None:
    manual_seed_all(_fresh_seed())


@cuda.function()
def initial_seed() -> int:
    backend, index = state.bound(), devices.existing_index()
    if backend.offers("default_generators"):
        return int(backend.default_generators()[index].initial_seed())
    if backend.offers("initial_seed"):
        return int(backend.module.initial_seed())
    return _seeds.get(index, _seeds.get(None, torch.initial_seed()))


@cuda.function(_STATES)
def get_rng_state(device: Any = "cuda") -> torch.Tensor:
    return state.bound().get_rng_state(devices.existing_index(device))


@cuda.function(_STATES)
def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(state.bound().device_count())]


@cuda.function(_STATES)
def set_rng_state(new_state: torch.Tensor, device: Any = "cuda") -> None:
    backend, index = state.bound(), devices.existing_index(device)
    with backend.on_device(index):
        generators.restore_or_reseed(
            lambda: backend.set_rng_state(new_state, index), new_state, manual_seed
        )


@cuda.function(_STATES)
def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    # A state for a device that this machine lacks has nothing to affect. CUDA defers that error, too.
    for index, new_state in zip(range(state.bound().device_count()), new_states, strict=False):
        set_rng_state(new_state, index)


class _DefaultGenerator:
    """For a backend that has random state but no generator objects."""

    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)

    def _here(self, function: Callable[..., Any], *args: Any) -> Any:
        with state.bound().on_device(self.device.index):
            return function(*args)

    def manual_seed(self, seed: int) -> _DefaultGenerator:
        self._here(manual_seed, seed)
        return self

    def seed(self) -> int:
        return self.manual_seed(_fresh_seed()).initial_seed()

    def initial_seed(self) -> int:
        return int(self._here(initial_seed))

    def get_state(self) -> torch.Tensor:
        return get_rng_state(self.device)

    def set_state(self, new_state: torch.Tensor) -> _DefaultGenerator:
        set_rng_state(new_state, self.device)
        return self


def _default_generators() -> tuple[Any, ...]:
    backend = state.bound()
    count = backend.device_count()
    if count and backend.offers("default_generators"):
        getattr(backend.module, "_lazy_init", bool)()  # vendors fill the tuple in when they start
        return backend.default_generators()[:count]
    return tuple(_DefaultGenerator(index) for index in range(count))


def _generator_class(original: Any, patch: Patch) -> type:
    def __new__(cls: type, device: Any = "cpu") -> Any:
        target = devices.translate(device)
        if cls is replacement and sides.is_device_side(target):
            return generators.DeviceGenerator()
        if cls is replacement and (not views.redirecting() or torch.device(target).type == "cpu"):
            return original(target)
        usage.account(patch)
        return original.__new__(cls, target)

    def device(self: Any) -> torch.device:
        real: torch.device = original.device.__get__(self)
        return devices.show(real) if views.frame_is_legacy(views.caller()) else real

    def set_state(self: Any, new_state: torch.Tensor) -> Any:
        return generators.restore_or_reseed(
            lambda: original.set_state(self, new_state), new_state, self.manual_seed
        )

    def clone_state(self: Any) -> Any:
        return original.__new__(type(self), self.device).set_state(self.get_state())

    def __setstate__(self: Any, saved: tuple[Any, ...]) -> None:
        self.manual_seed(saved[0])
        self.set_state(saved[-1])

    def reduce(generator: Any) -> tuple[Any, ...]:
        """The original class cannot be pickled by name while this one has that name."""
        _, (real,), saved = original.__reduce__(generator)
        return torch._C.Generator, (devices.show(real) if views.redirecting() else real,), saved

    methods = {"set_state": set_state, "clone_state": clone_state, "__setstate__": __setstate__}
    replacement = stand_in(
        original, original, patch, __new__=__new__, device=property(device), **methods
    )
    for kind in (
        original,
        generators.DeviceGenerator,
    ):  # the stand-in equals the original, and finds its entry
        copyreg.pickle(kind, reduce)
        ledger.on_undo(lambda kind=kind: copyreg.dispatch_table.pop(kind, None) and None)  # type: ignore[misc]
    return replacement


@contextlib.contextmanager
def _forked(indices: Iterable[Any], states: Iterable[torch.Tensor] = ()) -> Iterator[None]:
    saved = {index: get_rng_state(index) for index in indices}
    try:
        set_rng_state_all(states)
        yield
    finally:
        for index, rng_state in saved.items():
            set_rng_state(rng_state, index)


def _fork_rng(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    if argument(args, kwargs, 4, "device_type") not in (None, "cuda") or not argument(
        args, kwargs, 1, "enabled", True
    ):
        return wrapped(*args, **kwargs)
    indices = argument(args, kwargs, 0, "devices")

    @contextlib.contextmanager
    def fork() -> Iterator[None]:
        with (
            wrapped([], device_type="cpu"),
            _forked(range(state.bound().device_count()) if indices is None else indices),
        ):
            yield

    return fork()


def _replaying(function: Callable[..., Any]) -> Callable[..., Any]:
    """On the cpu backend checkpointing sees host tensors, so it would replay only the host's sequence."""
    states = get_rng_state_all()

    def replay(*args: Any, **kwargs: Any) -> Any:
        with _forked(range(len(states)), states):
            return function(*args, **kwargs)

    return replay


def _checkpoint_frame(wrapped: Any, frame: Any, args: Args, kwargs: Kwargs) -> None:
    """Every non-reentrant entry point makes one of these just before its forward pass."""
    wrapped(*args, **kwargs)
    frame.recompute_fn = _replaying(frame.recompute_fn)


def _checkpoint_forward(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    context, function, preserve = args[:3]
    replay = _replaying(function) if preserve else function
    outputs = wrapped(*args, **kwargs)
    context.run_function = replay
    return outputs


cuda.add("manual_seed_all", _manual_seed_all, _seeding)
PublicNames(PATCHES, "torch.cuda").add("default_generators", value_for_legacy(_default_generators))
PATCHES += [
    Patch("torch._C:Generator", _generator_class, aliases=("torch",)),
    Patch("torch.random:fork_rng", wrap_for_legacy(_fork_rng)),
    Patch(
        "torch.utils.checkpoint:_CheckpointFrame.__init__",
        wrap_unless_native(_checkpoint_frame),
        only_if=on_host,
    ),
    Patch(
        "torch.utils.checkpoint:CheckpointFunction.forward",
        wrap_unless_native(_checkpoint_forward),
        only_if=on_host,
    ),
]
