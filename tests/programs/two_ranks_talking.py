"""A CUDA-only program for two ranks, on what NCCL does and gloo does not. Rank 1 dies at the end."""

import copy
import gc
import os
import time
import zipfile

import torch
import torch.distributed as dist
import torch.distributed.tensor
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.testing import assert_close

import cudashim

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
plain, batch = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), torch.randn(4, 4)


def gpu(*values):
    return torch.tensor(values, dtype=torch.float32, device="cuda")


def reduce_leaves_the_other_ranks_alone():
    x = gpu(*[rank + 1] * 8)
    dist.reduce(x, dst=1)
    assert x.tolist() == [[1] * 8, [3] * 8][rank]


def sends_need_no_handle_and_receives_can_be_polled():
    x = gpu(rank + 7)
    if rank == 0:
        dist.isend(x, 1)
        gc.collect()
    dist.barrier()
    if rank == 1:
        work = dist.irecv(x, 0)
        while not work.is_completed():
            time.sleep(0.001)
    assert x.item() == 7
    got = gpu(0)
    both = [dist.P2POp(dist.isend, gpu(rank), 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    assert got.item() == 1 - rank


def a_graph_replays_its_collective():
    x, graph = gpu(rank + 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
        y = x * 2
    assert x.item() == rank + 1
    graph.replay()
    assert y.item() == 6


def nccl_by_name():
    from torch.distributed.distributed_c10d import ProcessGroupNCCL

    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    x, y = gpu(rank + 1), gpu(rank + 1)
    dist.all_reduce(x, group=dist.new_group([0, 1], pg_options=options))
    store = dist.PrefixStore("mine", dist.distributed_c10d._get_default_store())
    ProcessGroupNCCL(store, rank, 2, options).allreduce([y]).wait()
    assert x.item() == y.item() == 3
    assert dist.group.WORLD._get_backend(torch.device("cuda")).size() == 2


def gradients_are_compressed():
    reference = copy.deepcopy(plain)
    reference(batch).mean().backward()
    wrapped = default_hooks.bf16_compress_wrapper(default_hooks.allreduce_hook)
    for hook in (default_hooks.bf16_compress_hook, wrapped):
        ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(plain).cuda(), device_ids=[rank])
        ddp.register_comm_hook(None, hook)
        ddp(batch.chunk(2)[rank].cuda()).mean().backward()
        gradient = ddp.module[0].weight.grad.cpu()
        assert torch.equal(gradient, gradient.bfloat16().float())
        assert_close(gradient, reference[0].weight.grad, atol=0.01, rtol=0)


def a_pipeline_trains():
    reference, layer = copy.deepcopy(plain), copy.deepcopy(plain[rank]).cuda()
    target, losses = torch.zeros(4, 2), []
    stage = PipelineStage(layer, rank, 2, torch.device("cuda", rank))
    schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    schedule.step(batch.cuda()) if rank == 0 else schedule.step(target=target.cuda(), losses=losses)
    nn.functional.mse_loss(reference(batch), target).backward()
    summed = 1 if hasattr(schedule, "scale_grads") else 2
    assert_close(layer.weight.grad.cpu(), reference[rank].weight.grad * summed)


def a_sharded_state_dict_is_portable():
    mesh = dist.init_device_mesh("cuda", (2,))
    sharded = fully_shard(copy.deepcopy(plain).cuda(), mesh=mesh)
    torch.save(sharded.state_dict(), f"{rank}.pt")
    with zipfile.ZipFile(f"{rank}.pt") as archive:
        pickled = archive.read(f"{rank}/data.pkl")
    real = cudashim.real_device(0).type
    assert b"cuda" in pickled and real.encode() not in pickled
    loaded = torch.load(f"{rank}.pt")
    sharded.load_state_dict(loaded)
    assert_close(loaded["0.weight"].full_tensor().cpu(), plain[0].weight.data)
    assert copy.deepcopy(mesh) == mesh == loaded["0.weight"].device_mesh


def shards_draw_their_own_numbers_and_replicas_the_same():
    from torch.distributed.tensor import Replicate, Shard, rand

    mesh = dist.init_device_mesh("cuda", (2,))
    torch.manual_seed(3)
    weight = fully_shard(nn.Linear(8, 8).cuda(), mesh=mesh).weight
    host_state = torch.get_rng_state()
    first, again = (nn.init.normal_(weight).full_tensor() for _ in range(2))
    made = rand(8, 8, device_mesh=mesh, placements=[Shard(0)]).full_tensor()
    assert not any(torch.equal(*pair) for pair in (first.chunk(2), made.chunk(2), (first, again)))
    copy = rand(8, device_mesh=mesh, placements=[Replicate()]).to_local()
    ranks_zero = copy.clone()
    dist.broadcast(ranks_zero, 0)
    assert torch.equal(copy, ranks_zero) and torch.equal(host_state, torch.get_rng_state())


reduce_leaves_the_other_ranks_alone()
sends_need_no_handle_and_receives_can_be_polled()
a_graph_replays_its_collective()
nccl_by_name()
gradients_are_compressed()
a_pipeline_trains()
a_sharded_state_dict_is_portable()
shards_draw_their_own_numbers_and_replicas_the_same()
dist.barrier()
if rank == 1:
    time.sleep(0.3)
    os._exit(0)
try:
    dist.recv(gpu(0), 1)
except RuntimeError:
    os.write(1, b"result: the dead peer was noticed\n")
