"""Collectives and DistributedDataParallel keep digits that float32 would lose."""

import copy
import os

import torch
import torch.distributed as dist

rank, tiny = int(os.environ["RANK"]), 2.0**-40
torch.cuda.set_device(rank)
dist.init_process_group("nccl")


def wide(*values):
    return torch.tensor(values, dtype=torch.float64, device="cuda")


mine = 1 + tiny * (rank + 1)
for op, expected in (("SUM", 2 + 3 * tiny), ("MAX", 1 + 2 * tiny), ("AVG", 1 + 1.5 * tiny)):
    x = wide(mine)[0]
    dist.all_reduce(x, getattr(dist.ReduceOp, op), async_op=True).wait()
    assert x.item() == expected and x.is_cuda, op
x, parts, both = wide(mine), [wide(0), wide(0)], wide(0, 0)
dist.all_gather(parts, x)
dist.all_gather_into_tensor(both, x)
assert torch.cat(parts).tolist() == both.tolist() == [1 + tiny, 1 + 2 * tiny]
dist.reduce_scatter_tensor(x, both)
assert x.item() == 2 * mine
dist.reduce(x, 1)
assert x.item() == (4 + 6 * tiny if rank else 2 * mine)
dist.broadcast(x, 1)
assert x.item() == 4 + 6 * tiny
dist.send(wide(mine), 1) if rank == 0 else dist.recv(x, 0)
assert rank == 0 or x.item() == 1 + tiny

torch.manual_seed(0)
alone, batches = torch.nn.Linear(3, 1).double(), torch.randn(2, 4, 3, dtype=torch.float64)
parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone).cuda(), [rank])
for net, batch in ((parallel, batches[rank].cuda()), (alone, batches)):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        net(batch).square().mean().backward()
        optimizer.step()
torch.testing.assert_close(parallel.module.weight.cpu(), alone.weight, rtol=0, atol=1e-14)
print(f"result: {rank}\n", end="", flush=True)
dist.destroy_process_group()
