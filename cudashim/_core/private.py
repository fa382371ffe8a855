"""Every private name of torch's that we call, and the versions that they are checked on.

`private.get_accelerator` is `torch._C._get_accelerator`: the name without its leading underscores.
It is looked up at each use, since plugins replace some, and so this module loads before torch does.

The private names that we *replace* are the targets of records. Dynamo's and Inductor's stay with
the patches that are about them, and the simulator uses torch as any plugin does.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

TESTED_TORCH = ((2, 6), (2, 16))

NAMES = {
    "torch": """_C _VF _amp_foreach_non_finite_check_and_unscale_ _foreach_add _foreach_add_
        _foreach_addcmul_ _foreach_copy_ _foreach_div _foreach_div_ _foreach_mul _foreach_mul_
        _foreach_norm _foreach_sqrt _foreach_sqrt_ _foreach_sub_ _fused_adam_ _fused_adamw_
        _fused_sdp_choice _guards _is_functional_tensor _neg_view""",
    "torch._C": """DisableTorchFunction DisableTorchFunctionSubclass DispatchKey DispatchKeySet
        Graph PyTorchFileReader PyTorchFileWriter ScriptMethod TensorBase _DisableAutocast
        _DisableTorchDispatch _ExcludeDispatchKeyGuard _TorchDispatchModeKey _VariableFunctions
        _create_function_from_graph _current_graph_task_id _dispatch_get_all_op_names
        _dispatch_has_kernel _dispatch_has_kernel_for_dispatch_key _dispatch_key_for_device
        _dispatch_key_parse _distributed_c10d _get_accelerator _get_cublas_allow_tf32
        _get_cudnn_allow_tf32 _get_cudnn_benchmark _get_cudnn_deterministic _get_dispatch_mode
        _get_function_stack_at _get_privateuse1_backend_name _get_tracing_state _has_mps
        _has_storage _has_torch_function_unary _has_xpu _is_autocast_available _jit_get_all_schemas
        _jit_get_schemas_for_operator _jit_pass_inline _len_torch_function_stack _parse_dispatch_key
        _set_value_trace _storage_Use_Count
        parse_schema _EnableTorchFunction _dispatch_has_backend_fallback
        _get_dispatch_stack_at _len_torch_dispatch_stack _pop_torch_dispatch_stack
        _push_on_torch_dispatch_stack _set_conj _set_neg _should_allow_numbers_as_tensors
        _swap_tensor_impl""",
    "torch._C._functorch": "is_functorch_wrapped_tensor",
    "torch._C._profiler": "ProfilerActivity",
    "torch._ops": "OpOverload OpOverloadPacket _OpNamespace",
    "torch._tensor_str": "_add_suffixes _tensor_str",
    "torch._utils": """ExceptionWrapper _flatten_dense_tensors
        _rebuild_device_tensor_from_cpu_tensor _rebuild_tensor_v2 _rebuild_tensor_v3
        _unflatten_dense_tensors""",
    "torch.amp": "_enter_autocast",
    "torch.nn.modules._functions": "SyncBatchNorm",
    "torch.serialization": "_get_restore_location _is_zipfile _open_file_like",
    "torch.storage": "_dtype_to_storage_type_map",
    "torch.utils._device": "DeviceContext _device_constructors",
    "torch.utils._python_dispatch": """TorchDispatchMode _disable_current_modes
        _get_current_dispatch_mode_stack""",
    "torch.utils._pytree": "tree_leaves tree_map tree_map_only",
    "torch.utils.data._utils.pin_memory": "pin_memory",
}
_HOMES = {
    name.lstrip("_"): (module, name) for module, names in NAMES.items() for name in names.split()
}


def __getattr__(short_name: str) -> Any:
    if short_name not in _HOMES:
        raise AttributeError(f"{short_name} is not in cudashim's table of torch's private names")
    module, name = _HOMES[short_name]
    try:
        return getattr(sys.modules.get(module) or importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise AttributeError(
            f"cudashim needs {module}.{name}, which this torch lacks. Upgrade cudashim."
        ) from None
