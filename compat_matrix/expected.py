"""Expected failures, grouped by reason. They are strict: a listed case that passes is an error too."""

from packaging.version import Version

EVERYWHERE = {
    "`torch.device(0)` is made by torch's own C class, and names the real device": "device_from_integer"
}
NO_FLOAT64 = {"the device has no float64": "float64_precision"}
ONE_DEVICE = {"there is one device": "two_gpu_data_parallel two_gpu_ddp two_gpu_visible_devices"}

FAILURES = {
    "cuda": {},
    "cpu": {
        "tensors and generators report `cpu`": """autocast_dtype available_idiom child_interpreter
            compile_default_backend compile_fullgraph default_device default_tensor_type
            default_tensor_type_constructor device_class device_identity device_mesh generator_class integer_device
            legacy_constructors legacy_type_string load_gpu_checkpoint script_device_literal script_factories
            spawned_worker to_overloads two_gpu_data_parallel two_gpu_data_parallel_defaults two_gpu_visible_devices
            uncommon_factories accelerate_prepare lightning_fit safetensors_device transformers_generate
            transformers_trainer""",
        "host and device tensors can be mixed": "mixed_devices_raise",
        "checkpoints are tagged `cpu`": "save_portable_checkpoint",
        "an operator that runs out of memory raises the host's error": "out_of_memory_in_op",
    },
    "npu": NO_FLOAT64,
    "mlu": NO_FLOAT64,
    "xpu": NO_FLOAT64,
    "hpu": {
        **NO_FLOAT64,
        "a process has one device": "two_gpu_data_parallel two_gpu_data_parallel_defaults",
    },
    "mps": {**NO_FLOAT64, **ONE_DEVICE},
    "vulkan": {
        **ONE_DEVICE,
        "host and device tensors can be mixed": "mixed_devices_raise",
        "the plugin's factories ignore the default dtype": "default_tensor_type",
    },
    "xla": {
        **ONE_DEVICE,
        "host and device tensors can be mixed": "mixed_devices_raise",
        "lazy tensors have no memory to write to, count or run out of": """graph_replay load_gpu_checkpoint
            device_properties memory_accounting out_of_memory out_of_memory_in_op""",
        "the plugin has no generators, and registers no module for its random state": """generator_class
            recompute_under_subclass rng_state_restore""",
        "torch makes no process groups for an XLA mesh": "device_mesh",
        "the plugin's own `ones_like(x, device='cpu').numpy()` is junk": "host_stays_host",
    },
}


def reasons(backend, torch_version):
    """Each case that is expected to fail on a backend, and why."""
    # A CUDA build takes an integer to mean CUDA until a plugin loads, and the mlu profile loads late.
    integer_is_cuda = backend == "cuda" or (backend == "mlu" and "+cu" in torch_version)
    groups = {**({} if integer_is_cuda else EVERYWHERE), **FAILURES.get(backend, {})}
    if Version(torch_version).release >= (2, 16):
        groups["torch 2.16 has no `torch.jit.script`"] = "script_device_literal script_factories"
    return {case: reason for reason, cases in groups.items() for case in cases.split()}
