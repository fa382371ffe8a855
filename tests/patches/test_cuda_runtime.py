"""The corners of torch.cuda that PyTorch's own tests and public bug reports led to."""

import pickle
import time

import pytest
import torch
from harness import program, run, run_forked
from torch.utils import checkpoint

QUEUE = """
import torch, torch.multiprocessing as mp

def double(inbox, outbox):
    x = inbox.get()
    outbox.put((str(x.device), x.tolist()))
    x *= 2

if __name__ == "__main__":
    context = mp.get_context("fork")  # before the device has started
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=double, args=(inbox, outbox), daemon=True)
    child.start()
    x = torch.arange(4.0, device="cuda:1")
    inbox.put(x[1::2])
    print(outbox.get(timeout=100))
    child.join()
    print(x.tolist(), x.is_shared())
"""
LOADER = """
import torch

class OnGpu(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((), index, device="cuda")

if __name__ == "__main__":
    options = dict(num_workers=1, multiprocessing_context="spawn", timeout=200)
    print([(batch.tolist(), batch.is_cuda) for batch in torch.utils.data.DataLoader(OnGpu(), 2, **options)])
"""


@pytest.mark.parametrize(
    ("backend", "after"), [("sim", [0.0, 2.0, 2.0, 6.0]), ("npu", [0.0, 1.0, 2.0, 3.0])]
)
def test_a_tensor_in_a_queue_is_shared_or_else_copied_with_a_warning(backend, after, tmp_path):
    (tmp_path / "program.py").write_text(QUEUE)
    done = run_forked(tmp_path / "program.py", backend, tmp_path)
    assert done.stdout.splitlines() == ["('cuda:1', [1.0, 3.0])", f"{after} True"], done.stderr
    assert ("the receiver gets a copy" in done.stderr) == (backend == "npu")


@program("npu")
def test_a_copy_is_refused_where_the_program_asked_to_share_but_float64_is_shared():
    from multiprocessing.reduction import ForkingPickler

    def sent(tensor):
        return ForkingPickler.loads(ForkingPickler.dumps(tensor))

    with pytest.raises(RuntimeError, match="asked for shared memory"):
        sent(torch.nn.Linear(1, 1).cuda().share_memory().weight.data)
    wide = torch.ones(1, dtype=torch.float64, device="cuda").share_memory_()
    assert sent(wide).add_(1).is_cuda and wide.item() == 2


def test_a_spawned_loader_delivers_gpu_batches_and_sim_says_how_many_devices():
    done = run(LOADER, "--devices", "3")
    assert done.stdout == "[([0, 1], True), ([2, 3], True)]\n"
    assert "sim, with 3 simulated devices" in done.stderr


@program("sim", "npu")
def test_storages_generators_and_properties_say_cuda():
    x = torch.ones(2, device="cuda:1")
    assert x.storage_type() is torch.cuda.FloatStorage
    assert isinstance(x.storage(), torch.cuda.FloatStorage)
    assert not isinstance(x.cpu().storage(), torch.cuda.FloatStorage)
    assert torch.backends.cudnn.is_acceptable(x) and not torch.backends.cudnn.is_acceptable(x.cpu())
    first, second = map(torch.cuda.get_device_properties, (0, 1))
    assert first == torch.cuda.get_device_properties() != second and len(first.uuid.bytes) == 16

    generator = torch.cuda.default_generators[1]
    assert generator.device == x.device
    generator.manual_seed(3)
    drawn = torch.rand_like(x), torch.rand(2, device=x.device, generator=generator)
    torch.cuda.manual_seed_all(3)
    assert all(earlier.equal(torch.rand_like(x)) for earlier in drawn)
    assert torch.cuda._get_rng_state_offset(1) == generator.get_offset() > 0


@program("sim", "npu")
def test_set_device_states_rewinds_the_gpu():
    x = torch.ones(8, device="cuda:1")
    saved = checkpoint.get_device_states(x)
    first = torch.rand(8, device="cuda:1")
    checkpoint.set_device_states(*saved)
    assert first.equal(torch.rand(8, device="cuda:1"))


@program("sim", "npu")
def test_a_sleep_takes_its_time_before_the_next_event():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.cuda._sleep(30_000_000)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 20 and start.cuda_event != end.cuda_event


@program()
def test_a_sleeping_stream_holds_up_only_those_that_wait_for_it():
    busy, waiting = torch.cuda.Stream(), torch.cuda.Stream(1)
    with torch.cuda.stream(busy):
        torch.cuda._sleep(10**13)
    waiting.wait_stream(busy)
    assert not busy.query() and not waiting.record_event().query()
    assert torch.cuda.current_stream().query()
    began = time.perf_counter()
    torch.cuda._sleep(30_000_000)
    assert torch.ones(1, device="cuda").item() == 1 and time.perf_counter() - began > 0.02


@program()
def test_registering_host_memory():
    runtime, host = torch.cuda.cudart(), torch.ones(8)
    torch.cuda.check_error(runtime.cudaHostRegister(host.data_ptr(), 16, 0))
    assert host[3:].is_pinned() and not host[4:].is_pinned()
    with pytest.raises(torch.cuda.CudaError, match=r"already mapped \(712\)"):
        torch.cuda.check_error(runtime.cudaHostRegister(host.data_ptr() + 4, 4, 0))
    assert runtime.cudaHostUnregister(host.data_ptr()) == runtime.cudaError.success
    assert not host.is_pinned()


@program()
def test_a_snapshot_of_totals_warns_and_opens_in_torchs_viewer():
    from torch.cuda import _memory_viz

    torch.cuda.memory._record_memory_history(max_entries=10)
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        x = torch.ones(1024, device="cuda:1")
    with pytest.warns(Warning, match="each device's totals"):
        torch.cuda.memory._dump_snapshot("memory.pickle")
    with open("memory.pickle", "rb") as file:
        snapshot = pickle.load(file)
    assert [(s["device"], s["allocated_size"]) for s in snapshot["segments"]] == [(1, x.nbytes)]
    assert "total_allocated: 4.0KiB" in _memory_viz.segsum(snapshot)


@program()
def test_private_bindings_exist_for_the_program_only():
    import cudashim

    torch._C._cuda_setDevice(1)
    assert torch.ones(1).cuda().device.index == torch._C._cuda_getDevice() == 1
    with cudashim.native():
        assert hasattr(torch._C, "_cuda_getDeviceCount") == torch.backends.cuda.is_built()
