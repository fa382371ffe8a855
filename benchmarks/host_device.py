"""What the host device costs over plain torch: python benchmarks/host_device.py [cpu | sim]

The two are interleaved in one run, with torch's usual number of threads, and timed by the clock.
The round with the median ratio is reported. Run it on an idle machine.
"""

import sys
import time

import torch
from torch import nn
from torch.nn import functional

import cudashim

ROUNDS = 31


def small_op(device):
    x = torch.ones(4, device=device)
    return lambda: x + x


def mlp_step(device):
    layers = [layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.ReLU())]
    model = nn.Sequential(*layers[:-1]).to(device)
    # The default differs by device, and the two would then run different operators.
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    batch, target = torch.randn(2, 32, 64).to(device)

    def step():
        optimizer.zero_grad()
        functional.mse_loss(model(batch), target).backward()
        optimizer.step()

    return step


def both_passes(make_layer, shape, dtype=torch.float32):
    def make(device):
        layer = make_layer().to(device, dtype)
        batch = torch.randn(shape).to(device, dtype).requires_grad_()

        def step():
            output = layer(batch)
            (output[0] if isinstance(output, tuple) else output).sum().backward()

        return step

    return make


def convolution():
    return nn.Conv2d(64, 64, 3, padding=1)


def encoder_layer():
    return nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)


def attention(device, length=1024, dropout=0.0):
    inputs = [torch.randn(1, 4, length, 64, device=device, requires_grad=True) for _ in "qkv"]

    def step():
        output = functional.scaled_dot_product_attention(*inputs, dropout_p=dropout, is_causal=True)
        output.sum().backward()

    return step


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.project(x).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def compiled_gpt(device):
    """A GPT of the size that nanoGPT's README gives for a CPU."""
    blocks = [Block(128) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(65, 128), *blocks, nn.LayerNorm(128), nn.Linear(128, 65))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), fused=True)
    tokens = torch.randint(65, (12, 64)).to(device)
    loss = torch.compile(lambda t: functional.cross_entropy(model(t).flatten(0, 1), t.flatten()))

    def step():
        optimizer.zero_grad()
        loss(tokens).backward()
        optimizer.step()

    return step


WORK = (
    ("`x + x`, 4 elements", small_op, 5000),
    ("Training step of a 64-wide MLP", mlp_step, 20),
    ("float32 convolution", both_passes(convolution, (8, 64, 32, 32)), 2),
    ("float32 encoder layer", both_passes(encoder_layer, (4, 128, 256)), 2),
    ("bfloat16 encoder layer", both_passes(encoder_layer, (2, 64, 256), torch.bfloat16), 1),
    ("float16 convolution", both_passes(convolution, (2, 64, 16, 16), torch.float16), 1),
    ("`nn.LSTM`, 2 layers", both_passes(lambda: nn.LSTM(128, 128, 2), (64, 16, 128)), 2),
    ("Causal attention over 1,024 tokens", attention, 1),
    ("A small GPT's step under `torch.compile`", compiled_gpt, 1),
)


def seconds(work, number):
    start = time.perf_counter()
    for _ in range(number):
        work()
    return (time.perf_counter() - start) / number


def compare(make, number):
    works = make("cuda"), make("cpu")
    pairs = [[seconds(work, number) for work in works] for _ in range(ROUNDS + 2)][2:]
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]


def peak_mib(work):
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() / 2**20


if __name__ == "__main__":
    cudashim.install(sys.argv[1] if sys.argv[1:] else "cpu")
    print("| work | over plain torch | plain torch |\n|---|---|---|")
    for name, make, number in WORK:
        on_device, plain = compare(make, number)
        print(f"| {name} | {on_device / plain:.2f}x | {plain * 1e6:,.1f} us |", flush=True)
    print("\n| tokens | attention's peak memory | with dropout |\n|---|---|---|")
    for length in (1024, 2048, 4096):
        peaks = [peak_mib(attention("cuda", length, dropout)) for dropout in (0.0, 0.1)]
        print(f"| {length:,} | {peaks[0]:.0f} MiB | {peaks[1]:.0f} MiB |")
