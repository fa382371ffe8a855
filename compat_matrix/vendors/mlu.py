"""torch_mlu, which has no entry point and so loads after the shim has patched torch."""

import inspect
import os
import types

import torch

from . import common


def read_visible(count):
    variables = ("CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    value = next((os.environ[name] for name in variables if name in os.environ), None)
    return common.listed_ids(value, count)


def differences(sim):
    return {
        **common.starting_as_cuda_does(sim),
        **common.counting_through_the_driver(
            sim, read_visible, "_device_count_cndev", "PYTORCH_CNDEV_BASED_MLU_CHECK"
        ),
        "get_device_capability": lambda device=None: (5, 0),
        "get_device_properties": lambda device: common.properties(
            sim, device, major=5, minor=0, multi_processor_count=8
        ),
        "is_bf16_supported": lambda: True,
        "cnpx": common.markers(),
    }


def own_copy(function, module):
    """The plugin has copies of some of torch's functions, and never calls what they replace."""
    function = inspect.unwrap(function)
    namespace = {**function.__globals__, "__name__": f"{__name__}.{module}"}
    return types.FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )


common.load(
    "mlu",
    f"{common.CACHING} default_stream init",
    differences,
    "MLUGraph",
    collectives="cncl",
    read_visible=read_visible,
)
torch.serialization._legacy_load = own_copy(torch.serialization._legacy_load, "mlu.storage")
_Formatter = torch._tensor_str._Formatter
_Formatter.__init__ = own_copy(_Formatter.__init__, "_tensor_str")
