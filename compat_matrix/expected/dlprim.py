"""What pytorch_dlprim meets. Its device is called ocl."""

from . import Limit

LIMITS = [
    Limit(
        "the process crashes, with a message from Intel's OpenCL runtime",
        "ocl",
        "compile_default_backend",
        "exit -11",
    ),
    Limit(
        "the plugin's module lacks functions that torch calls",
        "ocl",
        "recompute_under_subclass",
        "Tried to use AMP",
    ),
    Limit(
        "the plugin computes only in float32",
        "ocl",
        "capability_gate complex_table_lookup uncommon_factories",
        "data type|bind as type|float_data",
    ),
    Limit(
        "there is one device",
        "ocl",
        "two_gpu_data_parallel two_gpu_ddp two_gpu_visible_devices",
        r"device_count\(\)|invalid device ordinal|No CUDA GPUs",
    ),
    Limit("the plugin has no autocast", "ocl", "autocast_dtype", "autocast is unsupported"),
    Limit("the plugin writes to stdout", "ocl", "child_interpreter", "done.stdout"),
    Limit(
        "the plugin's factories ignore the default dtype",
        "ocl",
        "default_tensor_type",
        "dtype.* -> AssertionError",
    ),
    Limit(
        "the plugin reports nothing about its memory",
        "ocl",
        "device_properties memory_accounting out_of_memory out_of_memory_in_op",
        "total_memory|memory_allocated|clCreateBuffer",
    ),
    Limit(
        "the plugin has no generators, and does not expose its random state",
        "ocl",
        "generator_class rng_state_restore",
        "Generator|rng_state",
    ),
    Limit(
        "the plugin lacks the hooks that a process group needs",
        "ocl",
        "nccl_single_rank",
        "PrivateUse1HooksInterface",
    ),
    Limit("the plugin ignores `channels_last`", "ocl", "to_overloads", "channels_last"),
]
