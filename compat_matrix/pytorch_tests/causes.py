"""Which skips are fair, and why each test fails. The causes are model-labelled."""

from ..project_tests.suite import Cause, Judge

_FAIR_SKIPS = {
    "It is for the CPU, or for a machine with no GPU": (
        "Only runs on cpu|specific for CPU|CPU-only machine|CUDA is built|cuda-enabled build"
    ),
    "It is for AMD's GPUs, or for exactly one GPU": (
        "ROCm-only|not relevant for CUDA|on one GPU is sufficient"
    ),
    "It is marked slow, and PyTorch runs it only on request": "test is slow",
    "It needs more than 8 GiB on a GPU, or more than the host has": (
        r"not enough memory|Insufficient \S+ memory"
    ),
    "PyTorch has switched it off for CUDA": (
        "work on the CUDA stack|cuda is not supported for fused|USE_CUFILE=0|"
        "fork multiprocessing context not supported"
    ),
    "It downloads a file, which the harness does not allow": "it downloads a file",
}
_CAUSES = [
    Cause(
        "The caching allocator's blocks, pools, settings and reuse of addresses",
        r"""TestBlockStateAbsorption TestMemPool test_allocator_settings cachingAllocator_raw
        test_memory_allocation$ test_caching_pinned_memory test_record_stream$ test_memory_stats$
        test_memory_stats_multigpu test_memory_stats_of_multiple test_graph_memory_stats
        graph_allocator_propagates test_graph_concurrent_replay test_graph_t\w+_successive""",
        internal=True,
    ),
    Cause(
        "The caching allocator's history of stacks, and its hooks",
        r"Async\.test_(memory_|cpp_memory_|cycles|notifies_oom|direct_traceback)",
        internal=True,
    ),
    Cause(
        "They expect an error from a CUDA kernel that uses atomics. Ours is deterministic",
        "nondeterministic_alert",
        internal=True,
    ),
    Cause(
        "They compile CUDA code, or hold a raw handle of the runtime",
        r"""TestCompileKernel test_graph_external_wait test_external_streams test_graph_debugdump
        test_cuda_graph_raw_graph$""",
        internal=True,
    ),
    Cause(
        "NVML or AMD SMI",
        r"""Async\.test_(clock_speed|device_memory_used|nvml|power_draw|raw_amdsmi|temperature|uuid)""",
        internal=True,
    ),
    Cause(
        "cuBLAS's workspace, cuDNN's RNN node, cuFile, and the driver's own memory and settings",
        """test_cublas_workspace test_autocast_rnn test_gds_fails test_out_of_memory_retry
        test_cuda_module_loading_env test_cuda_vitals""",
        internal=True,
    ),
    Cause(
        "A call that CUDA refuses or warns of goes through",
        """test_addcmul_cuda_errors test_scatter_reduce_multiply_unsupported test_dtypetensor_warn
        test_sync_warning""",
    ),
    Cause(
        "The error is raised, in other words than CUDA's",
        "test_stream_compatibility advancedindex_mixed_devices test_data_parallel_model_device",
    ),
    Cause("It needs more than 300 seconds of one processor", "multiple_threads_same_device"),
    Cause("The shim's own refusal has other words", "keep_graph_false test_preferred_blas"),
    Cause(
        "It is expected to fail on CUDA, and passes",
        "without_amp_not_allow_unused_input iterdatapipe_with_dill",
    ),
    Cause("DataParallel's output for complex parameters has another shape", "parallel_complex"),
    Cause("sim fixes its visible devices when they are first counted", "not_cached_pre_init"),
    Cause("torch cannot hand a boxed kernel a scalar above 2**63", "empty_cuda_uint64"),
    Cause("A half-precision `exponential_` can round to 0", "test_exponential_no_zero"),
    Cause("torch's private list of tensor classes holds the originals", r"TestTorch\.test_print"),
    Cause("A warning from C++ names our wrapper's line", "test_cpp_warnings_have_python_context"),
]
JUDGE = Judge(_CAUSES, _FAIR_SKIPS)
