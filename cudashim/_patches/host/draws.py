"""Which generator a random draw uses.

A tensor that is known to be on the GPU is filled from the GPU's generator. Any other draw follows
the host's, which matters only if the program has seeded the two differently: then it warns.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from ..._backends.cpu import generators, sides
from ..._core import patcher, private, state, usage, views
from ..._core.registry import Hook, Patch, Record, degraded
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    wrap_unless_native,
)
from ..cuda import randomness
from . import on_host, variant
from .marking import is_tracing

_UNGOVERNED = degraded(
    "this draw follows torch.manual_seed, not the seed that was given to the GPU alone. Call "
    "torch.manual_seed too, or use --backend sim"
)
_IN_PLACE = "normal_ uniform_ bernoulli_ random_ exponential_ cauchy_ log_normal_ geometric_"
_FROM_A_TENSOR = (
    *("torch:bernoulli", "torch:multinomial", "torch:poisson"),
    *("torch:Tensor.bernoulli", "torch:Tensor.multinomial"),
)
_DROPOUTS = "dropout dropout_ feature_dropout feature_dropout_ alpha_dropout alpha_dropout_"
_seeded_apart = False
_watching_dropout = False


@state.on_uninstall
def _forget() -> None:
    global _seeded_apart, _watching_dropout
    _seeded_apart = _watching_dropout = False


def note_ungoverned(call: str) -> None:
    if _seeded_apart:
        usage.note(call, _UNGOVERNED)


def _after_seeding(seed: int | None) -> None:
    global _seeded_apart, _watching_dropout
    _seeded_apart = seed is not None and not _host_starts_from(seed)
    if _seeded_apart and not _watching_dropout:  # most programs never get here, and pay nothing
        _watching_dropout = True
        patcher.apply(Patch(f"torch._VF:{name}", _dropout) for name in _DROPOUTS.split())


def _host_starts_from(seed: int) -> bool:
    fresh = torch.Generator().manual_seed(seed)
    return torch.equal(fresh.get_state(), torch.default_generator.get_state())


def _dropout(original: Any, patch: Patch) -> Any:
    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        if argument(args, kwargs, 2, "train") and argument(args, kwargs, 1, "p"):
            if sides.of(argument(args, kwargs, 0, "input")) != sides.HOST:
                note_ungoverned("torch.nn.functional.dropout")
        return wrapped(*args, **kwargs)

    function = getattr(private.VF, patch.target.rpartition(":")[2])  # served by its __getattr__
    return wrap_unless_native(call)(function, patch)


_dropout.adds_attribute = True  # type: ignore[attr-defined]


def _drawing(original: Any, patch: Patch) -> Any:
    def draw(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        tensor = argument(args, kwargs, 0, "input") if instance is None else instance
        if (
            isinstance(tensor, torch.Tensor)
            and kwargs.get("generator") is None
            and not is_tracing()
        ):
            side = sides.of(tensor)
            if side is None and views.frame_is_legacy(views.outside_caller()):
                note_ungoverned(patch.name)
            elif side is not None and side != sides.HOST:
                kwargs = {**kwargs, "generator": generators.generator(side)}
        return wrapped(*args, **kwargs)

    return wrap_unless_native(draw)(original, patch)


def _special_generator(device: Any) -> Any:
    return generators.DeviceGenerator() if sides.is_device_side(device) else None


def _pickle_generators(module: ModuleType) -> None:
    randomness.pickle_as_generator(generators.DeviceGenerator)


PATCHES: list[Record] = [
    variant(randomness.after_seeding, _after_seeding),
    variant(randomness.special_generator, _special_generator),
    Hook("torch", _pickle_generators, only_if=on_host),
    *(Patch(f"torch:Tensor.{name}", _drawing, only_if=on_host) for name in _IN_PLACE.split()),
    *(Patch(target, _drawing, only_if=on_host) for target in _FROM_A_TENSOR),
]
