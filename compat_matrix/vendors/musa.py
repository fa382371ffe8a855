"""torch_musa. PROFILE_OLD_CARD makes it an S3000, which can only store bfloat16."""

import os
import sys
import types

import torch

from . import common

# The real one counts its devices as it is imported.
VISIBLE = common.listed_ids(os.environ.get("MUSA_VISIBLE_DEVICES"), common.DEVICES)
CAPABILITY = (2, 1) if "PROFILE_OLD_CARD" in os.environ else (2, 2)


def differences(sim):
    return {
        **common.starting_as_cuda_does(sim),
        **common.starting_for_autocast(sim),
        "get_device_capability": lambda device=None: CAPABILITY,
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or CAPABILITY >= (2, 2)
        ),
        "get_device_properties": lambda device: common.properties(
            sim, device, major=2, minor=CAPABILITY[1], multi_processor_count=8
        ),
    }


common.load(
    "musa",
    f"{common.CACHING} default_stream",
    differences,
    "MUSAGraph",
    float64=True,
    fallback=False,
    collectives="mccl",
    read_visible=lambda count: VISIBLE,
)
del sys.modules["torch.musa"]  # it is only an attribute
torch.backends.mudnn = types.SimpleNamespace(allow_tf32=True)
torch.cuda._lazy_init = lambda: None
_torch_to = torch.Tensor.to
torch.Tensor.to = lambda self, *args, **kwargs: _torch_to(self, *args, **kwargs)
# It finds CUDA's deserializer by position, and puts one that raises in its place.
_registry = torch.serialization._package_registry
_registry[1] = (*_registry[1][:2], lambda storage, tag: common.refuse_cuda(tag))
