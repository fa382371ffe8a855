"""A CUDA-only training script.

It knows nothing of cudashim, and without an NVIDIA GPU plain python cannot run it.
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def spirals(count):
    """Two interleaved spirals, and which one each point is on."""
    labels = torch.arange(count) % 2
    radius = torch.rand(count)
    angle = 5 * radius + torch.pi * labels
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader worker processes")
    options = parser.parse_args()

    assert torch.cuda.is_available(), "this program needs a GPU"
    print("training on", torch.cuda.get_device_name())
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True

    loader = DataLoader(
        TensorDataset(*spirals(2048)),
        64,
        shuffle=True,
        pin_memory=True,
        num_workers=options.workers,
    )
    model = nn.Sequential(
        nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scaler = torch.amp.GradScaler("cuda")

    for epoch in range(1, options.epochs + 1):
        total = torch.zeros((), device="cuda")
        for points, labels in loader:
            with torch.autocast("cuda"):
                logits = model(points.cuda(non_blocking=True))
                loss = nn.functional.cross_entropy(logits, labels.cuda(non_blocking=True))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total.item() / len(loader):.3f} ({logits.dtype})")
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
