"""Libraries that see the real backend refuse flash_attn and xformers, for want of CUDA.

Where those are our stand-ins they run on any backend, so these records lift the refusal.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packaging.version import Version

from ..._core import state, views
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Replace, wrap_unless_native
from .hugging_face import record


def _if_provided(package: str, replace: Replace, since: str | None = None) -> Replace:
    def choose(original: Any, patch: Patch) -> Any:
        from importlib import metadata

        spec = importlib.util.find_spec(package)
        is_ours = spec and spec.origin and Path(__file__).parents[2] in Path(spec.origin).parents
        if is_ours and (since is None or Version(metadata.version(package)) >= Version(since)):
            return replace(original, patch)
        return original

    return choose


def _answering(answer: bool) -> Replace:
    def replace(original: Any, patch: Patch) -> Any:
        def ask(*args: Any, **kwargs: Any) -> bool:
            return answer

        return ask

    return replace


def _seeing_cuda(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """diffusers asks for CUDA, and then tries the operator on it."""
    module = wrapped.__module__
    with state.lock:
        views.verdicts[module] = True
        try:
            return wrapped(*args, **kwargs)
        finally:
            views.verdicts.pop(module, None)


_ENABLE = "set_use_memory_efficient_attention_xformers"
_ENABLES = _if_provided("xformers", wrap_unless_native(_seeing_cuda))
_FLASH_SINCE = "2.3.3"  # transformers' own condition
_record = functools.partial(record, when=None)
PATCHES: list[Record] = [
    _record(
        "transformers.utils.import_utils:is_flash_attn_2_available",
        _if_provided("flash_attn", _answering(True), _FLASH_SINCE),
        "transformers.utils",
    ),
    _record(
        "transformers.utils.import_utils:is_flash_attn_3_available",
        _if_provided("flash_attn_interface", _answering(True)),
        "transformers.utils",
    ),
    # transformers' own route for Ascend leaves out sliding windows and soft caps without a word.
    _record(
        "transformers.modeling_flash_attention_utils:is_torch_npu_available",
        _if_provided("flash_attn", _answering(False), _FLASH_SINCE),
    ),
    _record(f"diffusers.models.attention_processor:Attention.{_ENABLE}", _ENABLES),
    _record(f"diffusers.models.attention:AttentionModuleMixin.{_ENABLE}", _ENABLES),
]
