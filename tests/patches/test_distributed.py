import copy
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from harness import ROOT, environment, free_port, program, python, results, warnings_in

import cudashim

TWO_RANKS = ROOT / "tests/programs/two_ranks.py"


def torchrun(backend, script, folder, *options, port=None, check=True, **variables):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--master_addr=127.0.0.1",
        f"--master_port={port or free_port()}",
    ]
    runner = ["-m", "cudashim.run", "--backend", backend, "--devices", "2"]
    return python(
        *runner,
        *launcher,
        *options,
        script,
        cwd=folder,
        env=environment(backend, **variables),
        check=check,
    )


@pytest.mark.parametrize("backend", ["sim", "npu"])
def test_two_ranks_match_one_process(backend, tmp_path):
    done = torchrun(backend, TWO_RANKS, tmp_path, "--nproc_per_node=2")
    assert results(done) == [f"{n} {backend}:{n}" for n in (0, 1)]
    assert not warnings_in(done)


@program("mps")
def test_fully_shard_trains_on_a_device_with_no_streams():
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    plain = torch.nn.Linear(4, 2)
    sharded = fully_shard(copy.deepcopy(plain).cuda(), mesh=dist.init_device_mesh("cuda", (1,)))
    plain(torch.ones(3, 4)).sum().backward()
    sharded(torch.ones(3, 4).cuda()).sum().backward()
    gradient = sharded.weight.grad.full_tensor()
    assert gradient.is_cuda and torch.equal(gradient.cpu(), plain.weight.grad)
    dist.destroy_process_group()


def test_two_nodes_on_loopback(tmp_path):
    port = free_port()
    with ThreadPoolExecutor(2) as pool:
        nodes = pool.map(
            lambda n: torchrun(
                "sim", TWO_RANKS, tmp_path, "--nnodes=2", f"--node_rank={n}", port=port
            ),
            (0, 1),
        )
    assert [results(node) for node in nodes] == [["0 sim:0"], ["1 sim:0"]]


def test_a_dead_rank_ends_the_job_with_its_error(tmp_path):
    (tmp_path / "dies.py").write_text(
        "import torch, torch.distributed as dist\ndist.init_process_group('nccl')\n"
        "assert dist.get_rank() == 0, 'rank one gave up'\ndist.all_reduce(torch.ones(1).cuda())\n"
    )
    done = torchrun("sim", "dies.py", tmp_path, "--nproc_per_node=2", check=False)
    assert done.returncode == 1 and "rank one gave up" in done.stderr


@program("npu")
def test_nccl_settings_are_carried_over_or_reported():
    cudashim.install(report_file="report.json")
    os.environ.update(NCCL_SOCKET_IFNAME="^docker", NCCL_P2P_DISABLE="1")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    fidelities = {row["call"]: row["fidelity"] for row in cudashim.report()["calls"]}
    assert (
        os.environ["HCCL_SOCKET_IFNAME"] == "^docker"
        and fidelities["NCCL_P2P_DISABLE"] == "ignored"
    )
    assert (
        cudashim.native()(dist.get_backend)() == "hccl" and dist.get_backend_config() == "cuda:nccl"
    )
    with pytest.raises(RuntimeError, match="cpu"):
        dist.all_reduce(torch.ones(1))


@program()
def test_data_parallel_subclasses_and_helpers():
    sizes = []

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.layer = torch.nn.BatchNorm1d(2, affine=False), torch.nn.Linear(2, 1)

        def forward(self, x):
            sizes.append((len(x), torch.cuda.current_device(), self.layer(x).dtype))
            return {"out": self.layer(self.norm(x))}

    class Uneven(torch.nn.DataParallel):
        def scatter(self, inputs, kwargs, device_ids):
            chunks = torch.nn.parallel._functions.Scatter.apply(device_ids, [2, 4], 0, inputs[0])
            return [(chunk,) for chunk in chunks], [{}, {}]

    net, batch = Net(), torch.randn(6, 2)
    reference = copy.deepcopy(net)
    Uneven(net.cuda().float())(batch)["out"].square().sum().backward()
    assert sorted(sizes) == [(2, 0, torch.float32), (4, 1, torch.float32)]
    reference(batch[:2])["out"].square().sum().backward()
    torch.testing.assert_close(net.norm.running_mean.cpu(), reference.norm.running_mean)
    reference(batch[2:])["out"].square().sum().backward()
    torch.testing.assert_close(net.layer.weight.grad.cpu(), reference.layer.weight.grad)

    sizes.clear()
    with torch.autocast("cuda", torch.bfloat16), torch.no_grad():
        out = torch.nn.parallel.data_parallel(net, batch.cuda(), output_device=-1)["out"]
    assert out.is_cpu and {dtype for _, _, dtype in sizes} == {torch.bfloat16}
    from torch.cuda import comm

    assert comm.reduce_add(comm.broadcast(torch.ones(1).cuda(), [0, 1])).item() == 2


@program()
def test_no_replica_runs_under_the_callers_hooks():
    packed = []
    model = torch.nn.DataParallel(torch.nn.Linear(2, 2).cuda())
    with torch.autograd.graph.saved_tensors_hooks(packed.append, lambda nothing: nothing):
        output = model(torch.ones(4, 2, device="cuda", requires_grad=True))
    output.sum().backward()
    assert not packed and model.module.weight.grad.tolist() == [[4, 4]] * 2
