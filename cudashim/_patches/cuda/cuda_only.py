"""What cannot be redirected. Each raises an error that says why, and that programs catch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType

from ..._core.registry import Patch, Record, ignored, unsupported
from ..._core.wrappers import (
    refuse,
    replace_for_legacy,
)
from ..records import PublicNames
from .extensions import CUDA_CODE

PATCHES: list[Record] = []


cuda = PublicNames(PATCHES, "torch.cuda")
cuda.add("CudaError DeferredCudaCallError OutOfMemoryError AcceleratorError cudaStatus", None)
cuda.add("_compile_kernel", refuse, CUDA_CODE)
# Making one compiles nothing, and modules do it as they are imported.
PublicNames(PATCHES, "torch.cuda.jiterator").add("_JittedFunction.__call__", refuse, CUDA_CODE)
_FEATURE = unsupported("it is a feature of NVIDIA's driver")
PublicNames(PATCHES, "torch.cuda.green_contexts", "torch.cuda").add(
    "GreenContext SMPartition get_num_locality_domains", refuse, _FEATURE
)
PublicNames(PATCHES, "torch.cuda.memory", "torch.cuda").add(
    "LocalizedAllocator HostMemPool", refuse, _FEATURE
)
cuda.add("execute_on_streams", refuse, _FEATURE)
PublicNames(PATCHES, "torch.cuda.graphs", "torch.cuda").add(
    """export_dot export_graph_data register_graph_capture_start_hook
    register_graph_capture_end_hook register_graph_instantiate_hook register_graph_replay_start_hook
    register_graph_replay_end_hook register_graph_destroy_hook""",
    refuse,
    unsupported("it looks inside CUDA's own graphs"),
)
PublicNames(PATCHES, "torch.cuda.graph_annotations").add(
    """clear_kernel_annotations dump_kernel_py_stacks get_kernel_annotations get_kernel_py_stacks
    mark_kernels""",
    refuse,
    unsupported("it looks inside CUDA's own graphs"),
)
for _module, _probe in (
    ("gds", "is_available"),
    ("graph_annotations", "is_available"),
    ("green_contexts", "is_localization_supported"),
):
    PublicNames(PATCHES, f"torch.cuda.{_module}").add(
        _probe, replace_for_legacy(lambda *args, **kwargs: False)
    )
PublicNames(PATCHES, "torch.cuda.gds").add(
    "GdsFile gds_register_buffer gds_deregister_buffer", refuse, _FEATURE
)
tunable = PublicNames(PATCHES, "torch.cuda.tunable")
_TUNING = ignored("TunableOp tunes CUDA's matrix kernels")
tunable.add(
    """enable tuning_enable record_untuned_enable set_filename set_max_tuning_duration
    set_max_tuning_iterations set_numerical_check_tolerances set_rotating_buffer_size
    write_file_on_exit wildcard_fallback_enable set_cublaslt_requested_algo_count""",
    replace_for_legacy(lambda *args, **kwargs: None),
    _TUNING,
)
tunable.add(
    "is_enabled tuning_is_enabled record_untuned_is_enabled wildcard_fallback_is_enabled",
    replace_for_legacy(lambda: False),
    _TUNING,
)
tunable.add(
    """get_filename get_max_tuning_duration get_max_tuning_iterations get_results
    get_rotating_buffer_size get_validators mgpu_tune_gemm_in_file read_file tune_gemm_in_file
    write_file dynamic_dims_mask get_cublaslt_requested_algo_count""",
    refuse,
    unsupported("TunableOp tunes CUDA's matrix kernels"),
)


def public_names(modules: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each module and name that torch.cuda and its submodules export."""
    for module in modules:
        if (module + ".").startswith("torch.cuda.") and "._" not in module:
            namespace = vars(sys.modules[module])
            for name in dict.fromkeys(namespace.get("__all__", ())):
                if not isinstance(namespace.get(name), ModuleType):
                    yield module, name


def for_unknown_names(patches: Iterable[Patch]) -> Iterator[Patch]:
    """A newer torch has names that would otherwise fail in torch's own obscure ways."""
    known: set[tuple[str, str]] = set()
    for patch in patches:
        module, _, name = patch.target.partition(":")
        known.update((exporter, name) for exporter in (module, *patch.aliases))
    support = unsupported("it is newer than this cudashim", "Upgrade cudashim, or remove the call.")
    for module, name in public_names(list(sys.modules)):
        value = vars(sys.modules[module]).get(name)
        is_error = isinstance(value, type) and issubclass(value, BaseException)
        if (module, name) not in known and callable(value) and not is_error:
            yield Patch(f"{module}:{name}", refuse, support)
