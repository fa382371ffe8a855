"""The limits that the core and library cases meet."""

from . import Limit

_NO_SECOND_GPU = r"device_count\(\)|invalid device ordinal|No CUDA GPUs"
LIMITS = [
    Limit(
        "there is one device",
        "mps vulkan xla",
        "two_gpu_data_parallel two_gpu_ddp two_gpu_visible_devices",
        _NO_SECOND_GPU,
    ),
    Limit(
        "a process has one device",
        "hpu",
        "two_gpu_data_parallel two_gpu_data_parallel_defaults",
        "only one Gaudi device",
    ),
    Limit(
        "host and device tensors can be mixed",
        "vulkan xla",
        "mixed_devices_raise",
        "RuntimeError not raised",
    ),
    Limit(
        "the plugin's factories ignore the default dtype",
        "vulkan",
        "default_tensor_type",
        "dtype.* -> AssertionError",
    ),
    Limit(
        "lazy tensors have no memory to write to, count or run out of",
        "xla",
        """graph_replay load_gpu_checkpoint device_properties memory_accounting out_of_memory
        out_of_memory_in_op""",
        "(?i)memory|storage|data_ptr|should not fit",
    ),
    Limit(
        "the plugin has no generators, and registers no module for its random state",
        "xla",
        "generator_class recompute_under_subclass rng_state_restore",
        "(?i)generator|rng|random state|module 'torch' has no attribute 'xla'",
    ),
    Limit("torch makes no process groups for an XLA mesh", "xla", "device_mesh", "mesh"),
    Limit(
        "the plugin's own `ones_like(x, device='cpu').numpy()` is junk",
        "xla",
        "host_stays_host",
        "numpy",
    ),
]
