"""torch.cuda as a whole, and the areas that are only questions and settings."""

import contextlib
import importlib
import inspect
import os
import pkgutil
import sys
from unittest import mock

import pytest
import torch
from harness import VENDORS, program

import cudashim


@program()
def test_every_public_name_has_a_record_and_a_fidelity_on_every_backend():
    from cudashim import _patches
    from cudashim._backends import discovery
    from cudashim._core.registry import Fidelity
    from cudashim._patches.cuda import cuda_only

    for module in pkgutil.walk_packages(torch.cuda.__path__, "torch.cuda."):
        if "._" not in module.name:
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)
    declared = _patches.declared()
    assert [patch.target for patch in cuda_only.for_unknown_names(declared)] == []
    assert set(torch.cuda.__all__) - {p.name.removeprefix("torch.cuda.") for p in declared} == {
        name for name in torch.cuda.__all__ if inspect.ismodule(getattr(torch.cuda, name))
    }
    for backend in discovery.BUILT_IN:
        for patch in declared:
            support = patch.support_on(backend())
            assert support.fidelity is Fidelity.DIRECT or support.reason, patch.name
            assert support.fidelity is not Fidelity.UNSUPPORTED or support.advice, patch.name


@program()
def test_replacements_accept_every_parameter_of_cudas():
    for name in torch.cuda.__all__:
        wrapper = getattr(torch.cuda, name)
        if legacy := getattr(wrapper, "_self_legacy", None):
            ours = inspect.signature(
                inspect.getclosurevars(legacy).nonlocals["function"]
            ).parameters
            theirs = inspect.signature(wrapper).parameters
            takes_anything = any(
                parameter.kind is parameter.VAR_KEYWORD for parameter in ours.values()
            )
            assert takes_anything or list(ours)[: len(theirs)] == list(theirs), name


@program("sim", *VENDORS)
def test_every_function_without_arguments_answers_or_says_unsupported():
    import warnings

    warnings.simplefilter("ignore")
    torch.ones(1).cuda()
    answered = 0
    for name in dict.fromkeys(torch.cuda.__all__):
        function = getattr(torch.cuda, name)
        if inspect.isfunction(function):
            if any(p.default is p.empty for p in inspect.signature(function).parameters.values()):
                continue
            try:
                function()
                answered += 1
            except RuntimeError as error:
                assert (
                    f"torch.cuda.{name} is unsupported on {cudashim.active_backend().name}: "
                    in str(error)
                )
    assert answered >= 35
    with pytest.raises(RuntimeError, match="NVML"):
        torch.cuda.temperature()


@program("sim", "npu", "mps")
def test_autocast_is_really_on_and_nests():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype is torch.float32 and not torch.is_autocast_enabled()
            with torch.autocast("cuda"):
                assert (x @ x).dtype is torch.get_autocast_dtype("cuda") is torch.bfloat16
        assert (x @ x).dtype is torch.bfloat16
    assert torch.get_autocast_dtype("cuda") is torch.float16
    assert torch.cuda.amp.autocast()(lambda: x @ x)().dtype is torch.float16
    torch.set_autocast_enabled(True)
    assert (x @ x).dtype is torch.float16
    torch.set_autocast_enabled("cuda", False)
    assert (x @ x).dtype is torch.float32

    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, value):
            seen.append((value @ value).dtype)
            return value @ value

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, grad):
            seen.append((grad @ grad).dtype)
            return grad

    leaf = x.clone().requires_grad_()
    with torch.autocast("cuda"):
        y = torch.utils.checkpoint.checkpoint(
            lambda t: Square.apply(t @ t) @ t, leaf, use_reentrant=False
        )
    y.sum().backward()
    assert set(seen) == {torch.float32} and y.dtype is torch.float16 and leaf.grad.isfinite().all()


@program()
def test_recurrent_layers_train_under_autocast():
    x = torch.randn(3, 2, 4).cuda()
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        layer = kind(4, 4, 2).cuda()
        with torch.autocast("cuda"):
            padded, packed = (
                layer(x)[0],
                layer(torch.nn.utils.rnn.pack_padded_sequence(x, [3, 3]))[0].data,
            )
        assert padded.dtype is packed.dtype is torch.float16
        assert cudashim.real_device(padded).type == cudashim.active_backend().name
        torch.testing.assert_close(padded.float(), layer(x)[0], atol=0.01, rtol=0)
        padded.sum().backward()
        assert layer.weight_ih_l0.grad.dtype is torch.float32 and layer.weight_ih_l0.grad.any()


@program()
def test_private_helpers_that_programs_import_know_the_devices():
    from torch._utils import _get_all_device_indices
    from torch.cuda._utils import _get_device_index

    torch.cuda.set_device(1)
    assert _get_all_device_indices() == [0, 1] and _get_device_index("cuda", optional=True) == 1


@program()
def test_autocast_that_the_backend_lacks_is_an_error():
    torch.ones(1).cuda()
    with mock.patch.object(torch.sim, "get_amp_supported_dtype", lambda: [torch.float16]):
        with pytest.raises(RuntimeError, match=r"no torch\.bfloat16 autocast"):
            torch.autocast("cuda", torch.bfloat16)
    del torch.sim.get_amp_supported_dtype
    with pytest.raises(RuntimeError, match="unsupported on sim"):
        torch.autocast("cuda")
    with torch.autocast("cuda", enabled=False):
        assert not torch.is_autocast_enabled()


@program("sim", "npu", "hpu")
def test_empty_cache_releases_and_counters_are_per_device():
    block = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"] == 1 << 20
    assert "1,048,576" in torch.cuda.memory_summary()
    del block
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (0, 1 << 20)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == (
        1 << 20 if cudashim.active_backend().name == "hpu" else 0
    )
    assert torch.cuda.max_memory_allocated() == 1 << 20
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0


@program("sim", flags=["--device-memory", "1MiB"])
def test_a_full_device_fails_like_cuda_and_still_answers_dtype_questions():
    block = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info() == (0, 1 << 20) and torch.cuda.mem_get_info(1)[0] == 1 << 20
    with pytest.raises(torch.cuda.OutOfMemoryError) as caught:
        torch.ones(1).cuda()
    assert caught.value.args[0].startswith("CUDA out of memory. ") and "Tried to allocate" in str(
        caught.value
    )
    assert torch.cuda.is_bf16_supported() and cudashim.supports_dtype(torch.float64)
    del block
    assert torch.ones(1).cuda().item() == 1


@program()
def test_dtype_questions():
    assert all(
        cudashim.supports_dtype(dtype, "cuda:1")
        for dtype in (torch.float16, torch.bfloat16, torch.complex64)
    )
    assert [torch.sim.memory_stats(n)["allocation.all.allocated"] for n in (0, 1)] == [0, 0]

    def device_that_refuses(error):
        def empty(size, dtype, device):
            assert size == 0
            if device.index == 1 and error(dtype):
                raise error(dtype)
            return torch.zeros(0, dtype=dtype)

        return mock.patch.object(torch._C, "_VariableFunctions", mock.Mock(empty=empty))

    with device_that_refuses(lambda dtype: dtype is torch.float16 and TypeError("no float16")):
        assert cudashim.supports_dtype(torch.float16, 0) and not cudashim.supports_dtype(
            torch.float16, "cuda:1"
        )
    with (
        device_that_refuses(lambda dtype: RuntimeError("device lost")),
        pytest.raises(RuntimeError, match="lost"),
    ):
        cudashim.supports_dtype(torch.float16, 1)
    with pytest.raises(RuntimeError, match="ordinal"):
        cudashim.supports_dtype(torch.float16, 5)
    with mock.patch.object(torch.sim, "is_bf16_supported", lambda: torch.sim.current_device() == 0):
        assert [torch.cuda.get_device_capability(n) for n in (0, 1)] == [(8, 0), (7, 0)]
    cudashim.install(capability="7.5")
    assert torch.cuda.get_device_capability() == (7, 5) and not torch.cuda.is_bf16_supported(
        including_emulation=False
    )


@program("mps")
def test_approximate_memory_figures_warn():
    block = torch.empty(1024, dtype=torch.uint8, device="cuda")
    with pytest.warns(cudashim.CudaShimWarning, match="keeps no peaks"):
        assert torch.cuda.max_memory_allocated() == block.numel()


@program("npu", fresh=True, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync,max_split_size_mb:64")
def test_settings_markers_and_switches_reach_the_vendor():
    assert os.environ["PYTORCH_NPU_ALLOC_CONF"] == "max_split_size_mb:64"
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.allow_tf32 = False
    assert torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32
    assert (torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32) == (True, False)
    torch.set_float32_matmul_precision("highest")
    assert not torch.npu.matmul.allow_hf32
    with torch.cuda.nvtx.range("step {}", 3):
        torch.nn.Linear(1, 1).to("cuda")
    assert sys.modules["torch_npu"].calls == [("range_push", "step 3"), "Module.to", ("range_pop",)]
    assert (
        torch.cuda.utilization() == 7
        and torch.cuda.get_device_properties(0).multi_processor_count == 40
    )


@program()
def test_attention_runs_when_a_program_insists_on_one_kernel():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q = torch.randn(1, 2, 4, 8, device="cuda")
    expected = torch.nn.functional.scaled_dot_product_attention(q, q, q)
    for region in (
        sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION),
        torch.backends.cuda.sdp_kernel(False, False, True),
    ):
        with region:
            assert not torch.backends.cuda.math_sdp_enabled()
            torch.testing.assert_close(
                torch.nn.functional.scaled_dot_product_attention(q, q, q), expected
            )
    assert torch.backends.cuda.math_sdp_enabled()


@program("cpu")
def test_profiler_sorts_by_cuda_time():
    x = torch.ones(300, 300, device="cuda")
    assert torch.profiler.ProfilerActivity.CUDA in torch.profiler.supported_activities()
    for profile in (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]),
        torch.autograd.profiler.profile(use_cuda=True),
    ):
        with profile:
            x.view(-1)
            for _ in range(20):
                x.mm(x)
        assert "aten::mm" in profile.key_averages().table(
            sort_by="self_cuda_time_total", row_limit=1
        )


@program()
def test_python_operators_registered_for_cuda_are_found():
    @torch.library.custom_op("mine::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    library = torch.library.Library("mine", "FRAGMENT")
    library.define("which(Tensor x) -> Tensor")
    library.impl("which", lambda x: x + 1, "CUDA")
    x = torch.ones(1, device="cuda")
    assert twice(x).item() == 2 and torch.ops.mine.which(x).item() == 2
    library.impl("which", lambda x: x + 5, "CPU")
    assert torch.ops.mine.which(torch.ones(1)).item() == 6
    assert torch.ops.mine.which(x).item() == (2 if x.is_cuda else 6)


@program()
def test_what_cannot_be_redirected_fails_so_that_fallbacks_run():
    from torch.utils import cpp_extension

    for build in (
        lambda: cpp_extension.load("k", ["k.cpp", "k.cu"]),
        lambda: cpp_extension.load_inline("k", "", cuda_sources="__global__ void k() {}"),
        lambda: cpp_extension.CUDAExtension("k", ["k.cu"]),
    ):
        with pytest.raises(
            OSError, match="unsupported on sim: it compiles or runs CUDA code"
        ) as caught:
            build()
        assert isinstance(caught.value, RuntimeError)
    kernel = torch.cuda.jiterator._create_jit_fn("template <typename T> T same(T x) { return x; }")
    with pytest.raises(RuntimeError, match="unsupported on sim: it compiles or runs CUDA code"):
        kernel(torch.ones(1, device="cuda"))
    with pytest.raises(RuntimeError, match="unsupported on sim: it works on CUDA's own allocator"):
        torch.cuda.caching_allocator_alloc(1)
    assert torch.cuda.cudart().cudaProfilerStart() == 0
