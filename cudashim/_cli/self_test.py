"""The doctor's self-test: a CUDA-only program, run as a script."""

import io
import sys

import torch

import cudashim


def transfer() -> str:
    host = torch.arange(4.0)
    gpu = host.cuda().add_(1)
    assert host.tolist() == [0, 1, 2, 3] and gpu.cpu().tolist() == [1, 2, 3, 4], (
        "the values are wrong"
    )
    return f"ran on {cudashim.real_device(gpu)}"


def train_step() -> str:
    layer = torch.nn.Linear(4, 1).cuda()
    losses = []
    for _ in range(2):
        loss = (layer(torch.ones(2, 4, device="cuda")) - 5).square().mean()
        gradients = torch.autograd.grad(loss, list(layer.parameters()))
        for parameter, gradient in zip(layer.parameters(), gradients, strict=True):
            parameter.data -= 0.05 * gradient
        losses.append(loss.item())
    assert losses[1] < losses[0], "the loss did not fall"
    return "the loss fell"


def autocast() -> str:
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        product = x @ x
    assert product.dtype is torch.float16 and product.sum().item() == 8, f"the product is {product}"
    return "float16"


def save_and_load() -> str:
    x, buffer = torch.arange(3.0, device="cuda"), io.BytesIO()
    torch.save(x, buffer)
    buffer.seek(0)
    loaded = torch.load(buffer)
    assert loaded.device == x.device and loaded.tolist() == [0, 1, 2], f"it came back as {loaded}"
    return "same values, same device"


if __name__ == "__main__":
    failed = False
    for check in (transfer, train_step, autocast, save_and_load):
        try:
            outcome = f"ok, {check()}"
        except Exception as error:
            outcome, failed = (
                f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
                True,
            )
        print(f"{check.__name__.replace('_', ' ')}\t{outcome}", flush=True)
    sys.exit(failed)
