"""Seeds, random states and generators. The host's sequence is left alone."""

from __future__ import annotations

import contextlib
import copyreg
import os
import types
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, ledger, private, state, usage, views
from ..._core.random_states import restore_or_reseed
from ..._core.registry import (
    Hook,
    Patch,
    Record,
    if_offered,
    unsupported,
)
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
from ..records import PublicNames, once_bound
from ..tensors import reads

if TYPE_CHECKING:
    from torch.types import Device

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.random", "torch.cuda")
top_level = PublicNames(PATCHES, "torch.cuda")

_STATES = if_offered("get_rng_state", unsupported("the backend does not expose its random state"))
_TorchGenerator: Any = type(torch.default_generator)
_seeds: dict[int | None, int] = {}  # the last seed of each device; None stands for all
_unseen_seed: int | None = None  # given to torch.manual_seed before the backend was bound
_plugin_heard_it = False
# Seeding that waits for the backend. A program may choose its cards afterwards, and some plugins
# choose theirs as they are loaded.
_waiting: list[tuple[Any, int]] = []


@state.on_uninstall
def _forget_seeds() -> None:
    global _unseen_seed
    _seeds.clear()
    _waiting.clear()
    _unseen_seed = None


@cuda.function()
def manual_seed(seed: int) -> None:
    if (backend := state.backend) is None:
        _waiting.append((manual_seed, int(seed)))
        return
    backend.manual_seed(int(seed), every_device=False)
    _seeds[backend.current_device() if backend.is_initialized() else 0] = int(seed)


def manual_seed_all(seed: int) -> None:
    if state.backend is None:
        _waiting[:] = [(manual_seed_all, int(seed))]
        return
    state.backend.manual_seed(int(seed), every_device=True)
    _remember(int(seed))


def _remember(seed: int) -> None:
    _seeds.clear()
    _seeds[None] = seed


def _follow_torch(seed: int) -> None:
    """torch.manual_seed seeds each device that torch knows at that moment, and no other."""
    global _unseen_seed, _plugin_heard_it
    _remember(seed)
    if state.backend is None:
        _unseen_seed = seed
        _waiting.clear()
        _plugin_heard_it = hasattr(torch, private.get_privateuse1_backend_name())


def _manual_seed_all(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        if views.frame_is_legacy(views.caller()):
            return for_program(*args, **kwargs)
        if state.patched:
            _follow_torch(int(argument(args, kwargs, 0, "seed")))
        return wrapped(*args, **kwargs)

    for_program = replace_for_legacy(manual_seed_all)(original, patch)._self_legacy
    return Wrapper(original, call, patch, for_program)


def _replay_seed(module: ModuleType) -> None:
    """A backend that is bound after torch.manual_seed must not miss it."""
    backend = state.bound()
    is_plugin = backend.device_type == private.get_privateuse1_backend_name()
    missed = is_plugin and not _plugin_heard_it
    if _unseen_seed is not None and missed:
        backend.manual_seed(_unseen_seed, every_device=True)
    while _waiting:
        seed_with, given = _waiting.pop(0)
        seed_with(given)


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(6), "little")


@cuda.function()
def seed() -> None:
    manual_seed(_fresh_seed())


@cuda.function()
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
def get_rng_state(device: Device = "cuda") -> torch.Tensor:
    return state.bound().get_rng_state(devices.existing_index(device))


@cuda.function(_STATES)
def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(state.bound().device_count())]


@cuda.function(_STATES)
def set_rng_state(new_state: torch.Tensor, device: Device = "cuda") -> None:
    backend, index = state.bound(), devices.existing_index(device)
    with backend.on_device(index):
        restore_or_reseed(lambda: backend.set_rng_state(new_state, index), new_state, manual_seed)


@cuda.function(_STATES)
def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    # A state for a device that this machine lacks affects nothing. CUDA defers that error, too.
    for index, new_state in zip(range(state.bound().device_count()), new_states, strict=False):
        set_rng_state(new_state, index)


@top_level.function(_STATES)
def _get_rng_state_offset(device: Device = "cuda") -> int:
    return int(_default_generators()[devices.existing_index(device)].get_offset())


@top_level.function(_STATES)
def _set_rng_state_offset(offset: int, device: Device = "cuda") -> None:
    _default_generators()[devices.existing_index(device)].set_offset(offset)


def _get_device_states(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    tensors = [leaf for leaf in private.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
    places = [reads.real_device(tensor) for tensor in tensors]
    indices = [state.bound().index_of(place) for place in places if devices.is_on_backend(place)]
    return indices, [get_rng_state(index) for index in indices]


def _set_device_states(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> None:
    """torch would hand the states to its own `torch.cuda`, which puts them aside for ever."""
    if kwargs.get("device_type") not in (None, "cuda"):
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    indices, states = argument(args, kwargs, 0, "devices"), argument(args, kwargs, 1, "states")
    for index, new_state in zip(indices, states, strict=False):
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


_twins: dict[Any, Any] = {}
state.on_uninstall(_twins.clear)


def as_torchs_own(generator: torch.Generator) -> Any:
    """A generator with the same state, for the calls of torch's that refuse a subclass."""
    is_subclass = type(generator) is not _TorchGenerator and isinstance(generator, _TorchGenerator)
    return _TorchGenerator.graphsafe_get_state(generator) if is_subclass else generator


def _shown(real: Any) -> Any:
    """torch's own class cannot say `cuda`, so legacy code gets a twin that shares its state."""
    if type(real) is not _TorchGenerator:
        return real

    def graphsafe_set_state(twin: Any, other: Any) -> Any:
        real.graphsafe_set_state(as_torchs_own(other))
        return _TorchGenerator.graphsafe_set_state(twin, real)

    if real not in _twins:
        _twins[real] = torch.Generator(real.device)
        _twins[real].graphsafe_set_state = types.MethodType(graphsafe_set_state, _twins[real])
    try:
        return _TorchGenerator.graphsafe_set_state(_twins[real], real)
    except RuntimeError:  # the backend's generators cannot share a state
        return real


def _default_generators() -> tuple[Any, ...]:
    backend = state.bound()
    count = backend.device_count()
    if count and backend.offers("default_generators"):
        getattr(backend.module, "_lazy_init", bool)()  # vendors fill the tuple in when they start
        return tuple(map(_shown, backend.default_generators()[:count]))
    return tuple(_DefaultGenerator(index) for index in range(count))


def reduce_generator(generator: torch.Generator) -> tuple[Any, ...]:
    """The original class cannot be pickled by name while the stand-in has that name."""
    _, (real,), saved = _TorchGenerator.__reduce__(generator)
    return torch.Generator, (devices.show(real) if views.redirecting() else real,), saved


def pickle_as_generator(kind: type) -> None:
    copyreg.pickle(kind, reduce_generator)
    ledger.on_undo(lambda: copyreg.dispatch_table.pop(kind, None) and None)


def _generator_class(original: Any, patch: Patch) -> type:
    def __new__(cls: type, device: Device = "cpu") -> Any:
        target = devices.translate(device)
        if cls is replacement and (not views.redirecting() or torch.device(target).type == "cpu"):
            return original(target)
        usage.account(patch)
        return original.__new__(cls, target)

    def device(self: Any) -> torch.device:
        real: torch.device = original.device.__get__(self)
        return devices.show(real) if views.frame_is_legacy(views.caller()) else real

    def set_state(self: Any, new_state: torch.Tensor) -> Any:
        return restore_or_reseed(
            lambda: original.set_state(self, new_state), new_state, self.manual_seed
        )

    def clone_state(self: Any) -> Any:
        return original.__new__(type(self), self.device).set_state(self.get_state())

    def __setstate__(self: Any, saved: tuple[Any, ...]) -> None:
        self.manual_seed(saved[0])
        self.set_state(saved[-1])

    def graphsafe_set_state(self: Any, other: Any) -> Any:
        return original.graphsafe_set_state(self, as_torchs_own(other))

    def graphsafe_get_state(self: Any) -> Any:
        return graphsafe_set_state(original.__new__(type(self), self.device), self)

    own = set_state, clone_state, __setstate__, graphsafe_set_state, graphsafe_get_state
    methods = {method.__name__: method for method in own}
    replacement = stand_in(
        original, original, patch, __new__=__new__, device=property(device), **methods
    )
    pickle_as_generator(original)  # the stand-in equals the original, and finds its entry
    return replacement


@contextlib.contextmanager
def forked(indices: Iterable[Any], states: Iterable[torch.Tensor] = ()) -> Iterator[None]:
    saved = {index: get_rng_state(index) for index in indices}
    try:
        set_rng_state_all(states)
        yield
    finally:
        for index, rng_state in saved.items():
            set_rng_state(rng_state, index)


def _fork_rng(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    if argument(args, kwargs, 4, "device_type") not in (None, "cuda") or not argument(
        args, kwargs, 1, "enabled", True
    ):
        return wrapped(*args, **kwargs)
    indices = argument(args, kwargs, 0, "devices")

    @contextlib.contextmanager
    def fork() -> Iterator[None]:
        with (
            wrapped([], device_type="cpu"),
            forked(range(state.bound().device_count()) if indices is None else indices),
        ):
            yield

    return fork()


cuda.add("manual_seed_all", _manual_seed_all)
top_level.add("default_generators", value_for_legacy(_default_generators))
PATCHES += [
    Patch("torch._C:Generator", _generator_class, aliases=("torch",)),
    Patch("torch.utils.checkpoint:get_device_states", wrap_for_legacy(_get_device_states)),
    Patch("torch.utils.checkpoint:set_device_states", wrap_unless_native(_set_device_states)),
    Patch("torch.random:fork_rng", wrap_for_legacy(_fork_rng)),
    Hook("torch", _replay_seed, only_if=once_bound),
]
