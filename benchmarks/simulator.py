"""What the simulated device costs over the plain CPU: python benchmarks/simulator.py

The shim is not installed. The two devices are interleaved in one run and timed in CPU seconds of
the whole process, so autograd's device thread counts. The round with the median ratio is reported.
"""

import os
import time

import torch
from torch import nn
from torch.nn.functional import mse_loss, scaled_dot_product_attention

from cudashim import _device

ROUNDS = 61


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
        mse_loss(model(batch), target).backward()
        optimizer.step()

    return step


def transformer_layer(device):
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True).to(device)
    batch = torch.randn(4, 128, 256).to(device)
    return lambda: layer(batch).sum().backward()


def attention(device, length=1024, dropout=0.0):
    inputs = [torch.randn(1, 4, length, 64, device=device, requires_grad=True) for _ in "qkv"]

    def step():
        output = scaled_dot_product_attention(*inputs, dropout_p=dropout, is_causal=True)
        output.sum().backward()

    return step


def seconds(work, number):
    start = time.process_time()
    for _ in range(number):
        work()
    return (time.process_time() - start) / number


def compare(make, number):
    works = make("sim"), make("cpu")
    pairs = [[seconds(work, number) for work in works] for _ in range(ROUNDS)]
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]


def peak_mib(work):
    torch.sim.reset_peak_memory_stats()
    work()
    return torch.sim.max_memory_allocated() / 2**20


if __name__ == "__main__":
    torch.set_num_threads(1)
    _device.load()
    if hasattr(os, "sched_setaffinity"):  # or the time depends on where autograd's thread wakes
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| work | sim over the CPU | on the CPU |\n|---|---|---|")
    for name, make, number in (
        ("`x + x`, 4 elements", small_op, 5000),
        ("training step of a 64-wide MLP", mlp_step, 20),
        ("transformer layer, forward and backward", transformer_layer, 1),
        ("causal attention over 1,024 tokens, forward and backward", attention, 1),
    ):
        simulated, plain = compare(make, number)
        print(f"| {name} | {simulated / plain:.2f}x | {plain * 1e6:,.1f} us |", flush=True)
    print("\n| tokens | attention's peak memory | with dropout |\n|---|---|---|")
    for length in (1024, 2048, 4096):
        peaks = [peak_mib(attention("sim", length, dropout)) for dropout in (0.0, 0.1)]
        print(f"| {length:,} | {peaks[0]:.0f} MiB | {peaks[1]:.0f} MiB |")
