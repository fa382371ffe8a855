"""What torchvulkan and torch-xla meet outside the core suite."""

from . import Limit

LIMITS = [
    Limit(
        "there is one device",
        "vulkan xla",
        """data_parallel_unused_parameter two_gpu_send_recv visible_devices_after_module_to_cpu
        visible_devices_after_setup nvidia_smi_list_query pynvml_count_memory""",
        r"spare\.grad|device_count\(\)|invalid device ordinal|No CUDA GPUs",
    ),
    Limit(
        "the plugin has no sparse tensors", "vulkan xla", "sparse_coo_matmul", "from the 'Sparse"
    ),
    Limit(
        "the plugin's float64 `tanh` has only float32's precision",
        "vulkan",
        "float64_training",
        "not close",
    ),
    Limit("the plugin has no LSTM cell", "vulkan", "recurrent_layers", "_thnn_fused_lstm_cell"),
    Limit(
        "the plugin acts differently in a forked worker",
        "vulkan",
        "memory_in_loader_worker seed_in_loader_worker",
        r"list\(loader\)|forked subprocess",
    ),
    Limit(
        "lazy tensors have no memory to write to, count or run out of",
        "xla",
        """core_graph_leaves_host_alone graph_under_inference_mode dlpack_round_trip
        memory_stats_keys""",
        "no memory for a replay|Cannot pack tensors|keeps no such figure",
    ),
]
