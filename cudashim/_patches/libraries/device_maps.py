"""A device map holds integers, which the libraries hand to `torch.device`: that names the real one.

Where a library is legacy code, it would then compare that device with those that say cuda.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._core import devices, views
from ..._core.registry import Record
from ..._core.wrappers import shown_property
from .hugging_face import record

if TYPE_CHECKING:
    from ..._backends.base import Backend


def _diffusers_is_legacy(backend: Backend) -> bool:
    return views.module_is_legacy("diffusers")


_PIPELINE = "diffusers.pipelines.pipeline_utils:DiffusionPipeline"
PATCHES: list[Record] = [
    record(
        f"{_PIPELINE}._execution_device", shown_property(devices.show), when=_diffusers_is_legacy
    ),
]
