"""What the vendors' source says of them, each on the profile that has the behaviour."""

import io
import os
import sys

import pytest
import torch
import torch.distributed as dist
from harness import judge_case, program, run, run_forked
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

import cudashim
from compat_matrix.suites import HERE

CASES = HERE / "cases_ascend"


def passes(case, backend, folder, **variables):
    done = run_forked(CASES / f"{case}.py", backend, folder, **variables)
    judge_case(done, case, backend)


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        pytest.param(backend, case, marks=pytest.mark.xdist_group(backend))
        for backend in ("xpu", "mlu", "musa")
        for case in ("seed_in_loader_worker", "memory_in_loader_worker", "legacy_file_float64")
    ],
)
def test_faults_of_the_wheel_that_other_vendors_share(backend, case, tmp_path):
    passes(case, backend, tmp_path)


@program("npu", "xpu", "mlu", "musa")
def test_cudas_own_allocator_options_are_dropped_whenever_they_are_set():
    asked = "backend:cudaMallocAsync,roundup_power2_divisions:[256:1,>:8],max_split_size_mb:64"
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = asked
    assert torch.ones(2, device="cuda").sum().item() == 2
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == asked
    name = cudashim.active_backend().name
    if name in ("npu", "musa"):
        assert os.environ[f"PYTORCH_{name.upper()}_ALLOC_CONF"] == "max_split_size_mb:64"
    with os.popen("printenv PYTORCH_CUDA_ALLOC_CONF") as child:
        assert child.read().strip() == asked.partition(",")[2]


@program("npu", "mlu")
def test_a_librarys_question_leaves_the_selection_open():
    module = getattr(torch, cudashim.active_backend().name)
    assert module.is_available() and torch.cuda.device_count() == 2
    torch.autocast("cuda")
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert torch.ones(1).cuda().device.index == 0 and module.physical_id(0) == 1


@pytest.mark.xdist_group("npu")
@pytest.mark.parametrize("case", ["channels_last_tensor", "channels_last_model"])
def test_a_layout_that_the_device_refuses_is_left_out(case, tmp_path):
    passes(case, "npu", tmp_path, PROFILE_CHECK_HOT_CALLS="1")


@program("npu", PROFILE_CHECK_HOT_CALLS="1")
def test_the_layout_and_the_compiler_are_in_the_report():
    cudashim.install("npu", report=True, devices=2)
    x = torch.ones(1, 2, 3, 4, device="cuda").to(memory_format=torch.channels_last)
    assert x.stride() == (24, 1, 8, 2) and x.contiguous(memory_format=torch.channels_last) is x
    assert torch.compile(lambda x: x + 1)(x).sum().item() == 48
    rows = {row["call"]: row for row in cudashim.report()["calls"]}
    assert rows["torch.channels_last"]["fidelity"] == "emulated"
    assert "Triton is not installed" in rows["torch.compile"]["reason"]


@program("npu")
def test_the_vendors_scaler_drives_a_fused_optimizer_and_takes_cudas_state():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    optimizer = torch.optim.AdamW([weight], lr=0.25, weight_decay=0, fused=True)
    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.amp.GradScaler("cuda", init_scale=4.0).state_dict())
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert weight.tolist() == pytest.approx([0.75, 0.75]) and scaler.get_scale() == 4


@pytest.mark.xdist_group("mps")
def test_a_fused_optimizer_that_ignores_the_scaler_is_not_trusted(tmp_path):
    passes("scaler_fused_adamw", "mps", tmp_path, PROFILE_CHECK_HOT_CALLS="1")


@program("mps")
def test_copies_are_waited_for_where_they_could_outlive_their_source():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if "copy" in op.__name__:
                asynchronous.append(True in args[2:] or kwargs.get("non_blocking", False))
            return op(*args, **kwargs)

    host, gpu, asynchronous = torch.ones(2), torch.zeros(2, device="cuda"), []
    with Watch():
        host.to("cuda", non_blocking=True)
        host.to("cuda", torch.half, True)
        host.to(gpu, True)
        host.cuda(0, True)
        gpu.copy_(host, True)
        gpu.copy_(host, non_blocking=True)
        torch.nn.Linear(1, 1, bias=False).to("cuda", non_blocking=True)
    assert asynchronous == [False] * 7 and gpu.tolist() == [1, 1]


@program("mps")
def test_an_event_that_was_waited_for_can_be_timed():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0


@program("xpu", "musa")
def test_a_shared_tf32_switch_is_on_only_if_both_uses_allow_it():
    assert torch.cuda.is_available()
    shared = getattr(torch.backends, "mudnn", torch.backends.mkldnn)
    assert not shared.allow_tf32
    torch.backends.cudnn.allow_tf32 = True
    assert not shared.allow_tf32
    torch.set_float32_matmul_precision("high")
    assert shared.allow_tf32
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert not shared.allow_tf32
    assert shared.allow_tf32


@pytest.mark.skipif(torch.__version__ < "2.9", reason="torch has no fp32_precision")
@program("npu")
def test_fp32_precision_reaches_the_vendors_switches():
    def switches():
        return torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32

    torch.backends.cudnn.conv.fp32_precision = "ieee"
    assert switches() == (False, False)
    torch.backends.fp32_precision = "tf32"
    assert switches() == (True, False)
    torch.backends.cudnn.conv.fp32_precision = "none"
    assert switches() == (True, True)
    torch.backends.cudnn.fp32_precision = "ieee"
    assert switches() == (False, False)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert switches() == (True, False)


@program("sim")
def test_a_preferred_library_reads_back():
    choose = torch.backends.cuda.preferred_blas_library
    assert choose() == torch._C._BlasBackend.Cublas
    assert choose("cublaslt") == choose() == torch._C._BlasBackend.Cublaslt
    with pytest.raises(RuntimeError):
        choose("nonsense")


@program("xpu")
def test_asking_for_flash_attention_leaves_the_vendors_fused_kernel_on():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert torch._C._get_overrideable_sdp_enabled()
    if hasattr(SDPBackend, "OVERRIDEABLE") and torch.__version__ >= "2.9":
        with sdpa_kernel(SDPBackend.MATH):
            assert not torch._C._get_overrideable_sdp_enabled()
    assert torch._C._get_overrideable_sdp_enabled()


@program("xpu")
def test_free_memory_is_estimated_where_an_integrated_gpu_cannot_say():
    sys.modules["torch_simxpu"].INTEGRATED[:] = [0, 1]
    block = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    with pytest.warns(cudashim.CudaShimWarning, match="does not report its free memory"):
        free, total = torch.cuda.mem_get_info()
    assert total - free == torch.cuda.memory_reserved() >= block.numel()


@program("xpu")
def test_cuda_indices_skip_an_integrated_gpu():
    sys.modules["torch_simxpu"].INTEGRATED[:] = [0]
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    assert torch.cuda.device_count() == 1 and torch.simxpu.physical_id(0) == 1


@program("xpu", fresh=True, PROFILE_NO_XCCL="1", PROFILE_DEVICES="4", CUDA_VISIBLE_DEVICES="1", ONEAPI_DEVICE_SELECTOR="level_zero:2,3")  # fmt: skip
def test_a_build_without_xccl_within_a_sycl_selection():
    assert torch.cuda.device_count() == 1 and torch.simxpu.physical_id(0) == 3
    for library in ("nccl", "gloo", None):
        dist.init_process_group(library, store=dist.HashStore(), rank=0, world_size=1)
        x = torch.ones(2, device="cuda")
        dist.all_reduce(x)
        assert x.tolist() == [1, 1]
        dist.destroy_process_group()


@program("sim", "npu", "mps", "hpu")
def test_a_groups_backend_is_found_by_a_cuda_device():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    found = dist.group.WORLD._get_backend(torch.device("cuda"))
    assert found is dist.group.WORLD._get_backend(cudashim.real_device("cuda:0"))
    assert found.size() == 1


@program("mlu")
def test_a_plugins_own_formatting_does_not_warn_about_float64():
    x = torch.tensor([0.5, 2.0], device="cuda")
    assert repr(x) == "tensor([0.5000, 2.0000], device='cuda:0')"


@program("musa")
def test_a_plugin_that_counts_at_import_is_loaded_after_the_program_has_chosen():
    torch.manual_seed(0)
    torch.cuda.manual_seed_all(3)
    torch.backends.cudnn.benchmark = True
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert torch.cuda.initial_seed() == 3
    assert torch.musa.physical_id(torch.ones(1).cuda().get_device()) == 1
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD" not in os.environ


@program("musa")
def test_once_it_has_counted_another_card_is_an_error():
    assert torch.musa.device_count() == 2
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    with pytest.raises(RuntimeError, match="Set CUDA_VISIBLE_DEVICES=1 in the shell"):
        torch.ones(1).cuda()


@program("musa", PROFILE_OLD_CARD="1")
def test_a_card_that_only_stores_bfloat16_does_not_claim_it():
    assert not torch.cuda.is_bf16_supported() and torch.cuda.get_device_capability() < (8, 0)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    assert os.environ["PYTORCH_MUSA_ALLOC_CONF"] == "expandable_segments:True"


@program("hpu")
def test_gaudis_one_generator_serves_whichever_device_is_taken():
    torch.cuda.set_device(1)
    generator = torch.cuda.default_generators[1].manual_seed(5)
    first = torch.rand(2, device="cuda")
    assert (
        torch.simhpu.random.default_generators[0].initial_seed() == torch.cuda.initial_seed() == 5
    )
    assert torch.equal(first, torch.rand(2, device="cuda", generator=generator.manual_seed(5)))


@program("mps", "hpu")
def test_a_search_for_the_batch_size_catches_a_plain_error_and_no_other():
    size, torchs_own = 2**60, torch.OutOfMemoryError
    while True:
        try:
            torch.empty(size, dtype=torch.uint8, device="cuda")
            break
        except (ValueError, torch.cuda.OutOfMemoryError) as error:
            assert isinstance(error, torch.OutOfMemoryError)
            assert not isinstance(error, torchs_own) and "CUDA out of memory" in str(error)
            size >>= 20
    assert size == 2**20
    with pytest.raises(RuntimeError, match="shape"):
        try:
            torch.ones(2, device="cuda").view(3)
        except torch.cuda.OutOfMemoryError:
            pytest.fail("another error was taken for it")
    cudashim.uninstall()
    assert vars(torch)["OutOfMemoryError"] is vars(torch.cuda)["OutOfMemoryError"]


@program("musa")
def test_it_can_still_be_kept_to_its_first_device():
    assert torch.musa.device_count() == 2
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    assert torch.cuda.device_count() == 1 and torch.musa.physical_id(0) == 0
    torch.musa.synchronize(torch.ones(1).cuda().device)  # though it is not in sys.modules


@program("hpu")
def test_gaudis_versions_of_the_group_functions_get_what_they_take():
    dist.init_process_group(
        store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0)
    )
    assert dist.get_backend(dist.new_group([0], group_desc="all")) == "nccl"


@program("hpu")
def test_gaudi_compiles_with_its_own_backend_and_traces_with_its_own_profiler():
    calls = sys.modules["habana_frameworks.torch"].calls
    x = torch.ones(2, device="cuda")
    assert torch.compile(lambda x: x * 3)(x).tolist() == [3, 3] and calls == ["hpu_backend"]
    kinds = torch.profiler.ProfilerActivity
    with pytest.warns(cudashim.CudaShimWarning, match="only host time"):
        profile = torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA])
    with profile:
        x.mul(2)
    assert calls[-1] == "trace"
    assert "aten::mul" in profile.key_averages().table(sort_by="cuda_time_total")


def test_gaudis_indices_are_positions_among_the_modules_that_are_present(tmp_path):
    for number, module, is_ours in ((0, 6, True), (1, 1, False), (2, 4, True)):
        folder = tmp_path / f"sys/class/accel/accel{number}/device"
        folder.mkdir(parents=True)
        (folder / "module_id").write_text(f"{module}\n")
        (tmp_path / "dev/accel").mkdir(parents=True, exist_ok=True)
        if is_ours:
            (tmp_path / f"dev/accel/accel{number}").touch()
    source = f"""
        import os, pathlib, cudashim
        from cudashim._backends import hpu
        hpu._ROOT = pathlib.Path({str(tmp_path)!r})
        before = dict(os.environ)
        cudashim.install()
        assert os.environ["PT_HPU_LAZY_MODE"] == "0"
        import torch
        torch.ones(1).cuda(1)
        print(torch.simhpu.physical_id(0))
        cudashim.uninstall()
        print([name for name in os.environ if name.startswith(("PT_", "HABANA")) and name not in before])
    """
    done = run(source, backend="hpu", shim=False, PROFILE_DEVICES=8, PROFILE_MODULES="4,6")
    assert done.stdout == "6\n[]\n"


@pytest.mark.parametrize(
    ("backend", "flags", "given", "expected"),
    [
        ("xpu", [], None, "1"),
        ("mps", [], None, "1"),
        ("mps", [], "0", "0"),
        ("xpu", ["--strict"], None, "None"),
    ],
)
def test_the_cpu_fallback_is_on_before_torch_loads(backend, flags, given, expected):
    name = f"PYTORCH_ENABLE_{backend.upper()}_FALLBACK"
    source = f"import os, sys; print(os.environ.get({name!r}), 'torch' in sys.modules)"
    done = run(source, *flags, backend=backend, **({name: given} if given else {}))
    assert done.stdout == f"{expected} False\n"


def test_the_cpu_fallback_is_in_the_report():
    done = run("import torch; torch.ones(1).cuda()", "--report", backend="mps")
    assert "PYTORCH_ENABLE_MPS_FALLBACK" in done.stderr


@program("mps")
def test_a_lazy_device_loads_each_tensor_by_itself():
    from cudashim._core import state

    whole, saved = torch.arange(4.0, device="cuda"), io.BytesIO()
    torch.save([whole, whole[2:]], saved)
    state.bound().lazy_tensors = True
    with pytest.warns(cudashim.CudaShimWarning, match="are separate on this device"):
        whole, part = torch.load(io.BytesIO(saved.getvalue()))
    whole.zero_()
    assert part.is_cuda and part.tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="unsupported"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        pass
