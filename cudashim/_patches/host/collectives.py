"""Where gloo and torch.cpu behave otherwise than NCCL and torch.cuda."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..._core import ledger, private
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Replace, wrap_unless_native
from . import on_host


def _is_gloo(group: Any) -> bool:
    return bool(group._get_backend_name() == "gloo")


def _in_background(is_send: bool) -> Replace:
    def start(wrapped: Any, group: Any, args: Args, kwargs: Kwargs) -> Any:
        from ..._core.background_work import BackgroundWork  # needs a torch with c10d

        work = wrapped(*args, **kwargs)
        return BackgroundWork(work.wait, is_send) if _is_gloo(group) else work

    return wrap_unless_native(start)


def _reduce(wrapped: Any, group: Any, args: Args, kwargs: Kwargs) -> Any:
    """gloo uses the other ranks' tensors as scratch space."""
    root = args[1] if len(args) > 1 else kwargs.get("root", kwargs.get("opts", 0))
    if group.rank() != getattr(root, "rootRank", root):
        args, kwargs = private.tree_map_only(
            torch.Tensor, lambda t: t.detach().clone(), (args, kwargs)
        )
    return wrapped(*args, **kwargs)


def _synchronize(original: Any, patch: Patch) -> Any:
    """FSDP waits for its stream when it offloads. On the CPU the work is done already."""
    return (lambda stream: None) if original is ledger.MISSING else original


_synchronize.adds_attribute = True  # type: ignore[attr-defined]

_GROUP = "torch.distributed:ProcessGroup"
PATCHES: list[Record] = [
    Patch("torch.cpu:Stream.synchronize", _synchronize, only_if=on_host),
    Patch(f"{_GROUP}.send", _in_background(is_send=True), only_if=on_host),
    Patch(f"{_GROUP}.recv", _in_background(is_send=False), only_if=on_host),
    Patch(f"{_GROUP}.reduce", wrap_unless_native(_reduce), only_if=on_host),
]
if not dist.is_available():
    PATCHES = []
