"""A CUDA-only program for two ranks. Each check compares with what one process would compute."""

import copy
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing import assert_close

import cudashim

rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)
dist.init_process_group(backend=dist.Backend.NCCL, device_id=torch.device("cuda", local_rank))


def gpu(*values):
    return torch.tensor(values, dtype=torch.float32, device="cuda")


def collectives():
    for spelling in ("nccl", "NCCL", "gloo", "cuda:nccl", "cpu:gloo,cuda:nccl"):
        group = dist.new_group([0, 1], None, spelling)
        x = gpu(rank + 1)
        dist.all_reduce(x, dist.ReduceOp.AVG, group, async_op=True).wait()
        assert x.item() == 1.5 and dist.get_backend(group) == spelling.lower(), spelling
    assert dist.get_backend() == dist.get_backend(
        dist.new_group()
    ) == "nccl" and dist.is_backend_available("nccl")
    gathered, scattered, swapped = [gpu(0), gpu(0)], gpu(0), gpu(0, 0)
    dist.all_gather(gathered, gpu(rank))
    dist.reduce_scatter_tensor(scattered, gpu(1, 2))
    dist.all_to_all_single(swapped, gpu(rank, rank))
    assert [t.item() for t in gathered] == swapped.tolist() == [0, 1] and scattered.item() == 2 * (
        rank + 1
    )
    stacked = torch.empty(2, 3, device="cuda")
    dist.all_gather_into_tensor(stacked, gpu(rank, rank, rank))
    assert stacked.tolist() == [[0] * 3, [1] * 3]
    received = gpu(0)
    for work in [dist.irecv(received, 1 - rank), dist.isend(gpu(rank + 5), 1 - rank)]:
        work.wait()
    assert received.item() == 6 - rank
    objects, everyone = [{"from": rank}], [None, None]
    dist.broadcast_object_list(objects, 1, device=torch.device("cuda"))
    dist.all_gather_object(everyone, rank)
    assert objects == [{"from": 1}] and everyone == [0, 1]
    dist.barrier(device_ids=[local_rank])
    dist.barrier()


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model


def training():
    torch.manual_seed(0)
    batch = torch.randn(8, 4)
    mine = batch.chunk(2)[rank].cuda()
    plain = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    normed = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))

    def check(state, model):
        assert_close(
            dict(state), dict(train(copy.deepcopy(model), batch).state_dict()), check_device=False
        )

    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(normed)).cuda()
    ddp = nn.parallel.DistributedDataParallel(
        synced, device_ids=[local_rank], output_device=torch.device("cuda")
    )
    assert ddp.device == mine.device
    check(train(ddp, mine).module.state_dict(), normed)

    flat = train(
        FullyShardedDataParallel(copy.deepcopy(plain), device_id=torch.cuda.current_device()), mine
    )
    check(flat.state_dict(), plain)

    mesh = init_device_mesh("cuda", (2,))
    assert mesh.device_type == mine.device.type
    sharded = copy.deepcopy(plain).cuda()
    fully_shard(sharded, mesh=mesh)
    state = train(sharded, mine).state_dict()
    check({key: value.full_tensor() for key, value in state.items()}, plain)

    dcp.save(state, checkpoint_id="sharded")
    restored = copy.deepcopy(plain).cuda().state_dict()
    dcp.load(restored, checkpoint_id="sharded")
    check(restored, plain)

    spread = distribute_tensor(batch.cuda(), mesh, [Shard(0)])
    assert spread.device == mine.device
    assert_close((spread @ spread.T).full_tensor().cpu(), batch @ batch.T)


collectives()
training()
os.write(1, f"result: {rank} {cudashim.real_device(gpu(0))}\n".encode())
dist.destroy_process_group()
