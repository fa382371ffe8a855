"""Under `torch.compile`, a retired interface breaks the graph, and so runs as it does eagerly.

Dynamo is native code: it finds no retired name, and a call that raises on its fake tensors would
end the program.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from ..._core import state, views
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_always
from ..retired.from_torch import indexing
from ..retired.serving import audience, calls, names

if TYPE_CHECKING:
    from torch._dynamo.symbolic_convert import InstructionTranslator

# Fake tensors raise their subclasses for what they cannot know, and Dynamo handles those itself.
_REFUSALS = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


def _break_graph(what: str, error: BaseException | None = None) -> NoReturn:
    from torch._dynamo.exc import Unsupported

    why = (
        f"today's torch refuses this use of it ({error})" if error else "this use of it is retired"
    )
    raise Unsupported(f"cudashim runs `{what}` outside the graph, since {why}.") from None


def _load_attribute(
    wrapped: Callable[..., Any], tx: InstructionTranslator, args: Args, kwargs: Kwargs
) -> Any:
    name = str(getattr(args[0], "argval", args[0]))
    if names.is_retired_somewhere(name) and audience.is_module_served(
        views.module_of(tx.f_globals)
    ):
        fields = vars(tx.stack[-1].realize())
        owner = fields.get("value")
        if isinstance(owner, ModuleType):
            is_retired = name in names.missing_from.get(owner, ()) and name not in vars(owner)
        else:
            is_retired = names.is_member(torch.Tensor if "proxy" in fields else type(owner), name)
        if is_retired:
            _break_graph(name)
    return wrapped(*args, **kwargs)


def _passes_only_when_fake(name: str, values: list[Any]) -> bool:
    """Fake tensors check neither a mask's type nor an index's device."""
    if name == "sub" and not isinstance(values[0], torch.Tensor):  # 1 - mask
        return getattr(values[1], "dtype", None) is torch.bool
    if name.strip("_") in ("getitem", "setitem") and isinstance(values[0], torch.Tensor):
        parts = values[1] if isinstance(values[1], (tuple, list)) else values[1:2]
        if any(indexing.is_elsewhere(part, values[0]) for part in parts):
            return True
        masks = parts if "set" in name else ()
    else:
        masks = values[1:2] if name.startswith("masked_") else ()
    return any(isinstance(mask, torch.Tensor) and mask.dtype is torch.uint8 for mask in masks)


def _run_node(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Where Dynamo tries an operator out on fake tensors."""
    _, node, values, options, *_ = args
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    if not (state.settings.retired and views.redirecting() and calls.may_be_retried(name)):
        return wrapped(*args, **kwargs)
    if _passes_only_when_fake(name, [*values, *options.values()]):
        _break_graph(name)
    try:
        return wrapped(*args, **kwargs)
    except RuntimeError as error:
        if type(error.__cause__) not in _REFUSALS:
            raise
        _break_graph(name, error.__cause__)


PATCHES: list[Record] = [
    Patch(
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase._load_attr",
        wrap_always(_load_attribute),
    ),
    Patch("torch._dynamo.utils:run_node", wrap_always(_run_node)),
]
