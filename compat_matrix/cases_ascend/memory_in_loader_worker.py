"""A forked loader worker may ask about GPU memory although its parent is using the GPU: it has none."""
import torch
from torch.utils.data import DataLoader


def collate(items):
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated(), torch.cuda.max_memory_reserved(), torch.cuda.is_initialized()


if __name__ == "__main__":
    held = torch.ones(1024, device="cuda")
    loader = DataLoader([0], num_workers=1, timeout=60, collate_fn=collate, multiprocessing_context="fork")
    assert list(loader) == [(0, 0, False)]
    assert torch.cuda.memory_allocated() >= held.nbytes
