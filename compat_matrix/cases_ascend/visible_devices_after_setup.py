"""Setting a program up on the host starts no GPU, so CUDA_VISIBLE_DEVICES set afterwards still counts."""
import os

import torch
from torch.utils.data import DataLoader

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.cuda.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True
    assert torch.cuda.device_count() == 2 and torch.cuda.memory_allocated() == 0
    torch.cuda.empty_cache()
    assert [int(batch) for batch in DataLoader([1, 2], num_workers=1, multiprocessing_context="fork")] == [1, 2]
    assert not torch.cuda.is_initialized()

    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert torch.ones(2).cuda().sum().item() == 2
    assert torch.cuda.device_count() == 1, torch.cuda.device_count()
