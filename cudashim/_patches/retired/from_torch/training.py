"""Arguments and methods that optimizers, schedulers, samplers and loaders no longer have."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.optim import lr_scheduler

from ...._core import ledger, views
from ...._core.registry import Patch
from ...._core.wrappers import Args, Kwargs, Wrapper, argument, is_wrapper, with_argument
from ..records import Call, Change, Retired, given
from ..serving import audience

_SCHEDULERS = """LRScheduler LambdaLR MultiplicativeLR StepLR MultiStepLR ConstantLR LinearLR
    ExponentialLR SequentialLR PolynomialLR CosineAnnealingLR CyclicLR CosineAnnealingWarmRestarts
    OneCycleLR"""
_HOME = "torch.optim.lr_scheduler"
_DATA = "torch.utils.data"


def _epoch_text(epoch: float) -> str:
    return f"{epoch:.2f}" if isinstance(epoch, float) else f"{epoch:05d}"


def print_lr(self: object, is_verbose: bool, group: int, lr: float, epoch: Any = None) -> None:
    if is_verbose:
        start = "Adjusting" if epoch is None else f"Epoch {_epoch_text(epoch)}: adjusting"
        print(f"{start} learning rate of group {group} to {lr:.4e}.")


def _rates(scheduler: Any) -> list[float]:
    return [float(group["lr"]) for group in scheduler.optimizer.param_groups]


def _step_aloud(step: Callable[..., None], scheduler: Any, args: Args, kwargs: Kwargs) -> None:
    if not vars(scheduler).get("verbose"):
        return step(*args, **kwargs)
    before = _rates(scheduler)
    step(*args, **kwargs)
    for group, (old, new) in enumerate(zip(before, _rates(scheduler), strict=True)):
        if not isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            print_lr(scheduler, True, group, new, argument(args, kwargs, 0, "epoch"))
        elif new != old:
            epoch = _epoch_text(scheduler.last_epoch)
            print(f"Epoch {epoch}: reducing learning rate of group {group} to {new:.4e}.")


def _let_schedulers_speak() -> None:
    """Only once a program has asked for it, so that the others' steps gain no frame."""
    for name in ("LRScheduler", "ReduceLROnPlateau", "CosineAnnealingWarmRestarts"):
        kind = getattr(lr_scheduler, name)
        if not is_wrapper(vars(kind)["step"]):
            speaking = Wrapper(vars(kind)["step"], _step_aloud, Patch(f"{_HOME}:{name}.step"))
            ledger.set_attribute(kind, "step", speaking)


def _with_verbose(
    place: int | None, today: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any
) -> None:
    """`verbose` came last, but for ReduceLROnPlateau before 1.7, where it stood at `place`."""
    last = len(inspect.signature(today).parameters) - 1
    if "verbose" in kwargs:
        verbose = kwargs.pop("verbose")
    elif place is not None and len(args) > place and isinstance(args[place], bool):
        verbose, args = args[place], (*args[:place], *args[place + 1 :])
    elif len(args) == last + 1:
        verbose, args = args[-1], args[:-1]
    else:
        return NotImplemented
    if verbose:
        scheduler.verbose = verbose
        _let_schedulers_speak()
    today(scheduler, *args, **kwargs)


def _scheduler(name: str, place: int | None = None) -> Call:
    old = functools.partial(_with_verbose, place)
    return Call(f"{_HOME}:{name}.__init__", "torch 2.7", "with `verbose`", old)


def is_better(self: Any, a: float, best: float) -> bool:
    return bool(self._is_better(a, best))


def _with_any_numbers(today: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """GANs ask for `betas=(0, 0.99)`, whose first is an integer."""
    betas = argument(args, kwargs, 3, "betas", ())
    if not all(isinstance(beta, numbers.Real) for beta in betas):
        return NotImplemented
    if all(isinstance(beta, float) for beta in betas):
        return NotImplemented
    args, kwargs = with_argument(args, kwargs, 3, "betas", tuple(map(float, betas)))
    today(*args, **kwargs)


def _with_idle_prefetch(today: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """2 was the default, and so was allowed with no workers."""
    if kwargs.pop("prefetch_factor", None) != 2 or argument(args, kwargs, 6, "num_workers"):
        return NotImplemented
    today(*args, **kwargs)


def _shuffle_on_host(today: Callable[..., torch.Tensor], n: int, **options: Any) -> torch.Tensor:
    """Samplers draw with a host generator, which a GPU as the default tensor type cannot use."""
    generator = options.get("generator")
    if generator is None or generator.device.type != "cpu":
        return NotImplemented
    sampler = audience.asker(sys._getframe().f_back)
    if sampler is None or not views.within(views.module_of(sampler.f_globals), (_DATA,)):
        return NotImplemented
    return today(n, **{**options, "device": "cpu"})


def _serve_sampler(module: ModuleType, record: Change) -> None:
    """`Sampler` has no `__init__` left, so `super().__init__(data_source)` reaches object's."""
    sampler = module.Sampler
    if "__init__" in vars(sampler):
        return

    def __init__(self: object, *args: Any, **kwargs: Any) -> None:
        following = super(sampler, self).__init__
        is_old = len(args) + len(kwargs) == 1 and set(kwargs) <= {"data_source"}
        if (
            is_old
            and not inspect.ismethod(following)
            and audience.is_served(views.caller(), record)
        ):
            return audience.account(record)
        following(*args, **kwargs)

    ledger.set_attribute(sampler, "__init__", __init__)


def next_batch(self: Any) -> Any:
    return next(self)


RETIRED: list[Retired] = [
    *map(_scheduler, _SCHEDULERS.split()),
    _scheduler("ReduceLROnPlateau", place=4),
    given(f"{_HOME}:LRScheduler.verbose", "torch 2.7", False),
    given(f"{_HOME}:LRScheduler.print_lr", "torch 2.7", print_lr),
    given(f"{_HOME}:ReduceLROnPlateau.is_better", "torch 2.9", is_better),
    *(
        Call(
            f"torch.optim:{name}.__init__",
            "torch 2.6",
            "with an integer in `betas`",
            _with_any_numbers,
            ("torch.optim",),
        )
        for name in ("Adam", "AdamW")  # the second is no subclass of the first in torch 2.6
    ),
    Change(f"{_DATA}.sampler:Sampler", "torch 2.10", "with `data_source`", _serve_sampler),
    given(f"{_DATA}.dataloader:_BaseDataLoaderIter.next", "torch 1.13", next_batch),
    Call(
        f"{_DATA}:DataLoader.__init__",
        "torch 2.0",
        "with `prefetch_factor=2` and no workers",
        _with_idle_prefetch,
    ),
    Call(
        "torch:randperm",
        "torch 1.9",
        "in a sampler, with a CUDA default type",
        _shuffle_on_host,
        (_DATA,),
    ),
]
