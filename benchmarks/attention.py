"""What the attention stand-ins cost: python benchmarks/attention.py [backend]

Time is CPU time against a direct SDPA call on the same tensors. The two alternate within one run,
and the median ratio is reported. Memory is the device's peak over a forward and a backward pass.
"""

import itertools
import statistics
import sys
import time
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

import cudashim

HEADS, DIM, WINDOW = 2, 64, 256
LENGTHS = (1024, 4096, 16384)


def tensors(queries, keys, heads=HEADS, key_heads=HEADS, dim=DIM):
    shapes = ((queries, heads), (keys, key_heads), (keys, key_heads))
    make = partial(torch.randn, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    return [make(1, length, count, dim) for length, count in shapes]


def direct(q, k, v, **options):
    heads_first = (t.transpose(1, 2) for t in (q, k, v))
    return scaled_dot_product_attention(*heads_first, **options).transpose(1, 2)


def packed(lengths, **options):
    from flash_attn import flash_attn_varlen_func

    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
    spans = (starts, starts, max(lengths), max(lengths))
    return lambda *qkv: flash_attn_varlen_func(*(t.squeeze(0) for t in qkv), *spans, **options)


def one_by_one(lengths):
    def attend(*qkv):
        sequences = zip(*(t.split(lengths, 1) for t in qkv), strict=True)
        return torch.cat([direct(*sequence, is_causal=True) for sequence in sequences], 1)

    return attend


def seconds(function, inputs, backward):
    start = time.process_time()
    with torch.set_grad_enabled(backward):
        out = function(*inputs)
    if backward:
        torch.autograd.grad(out, inputs, torch.ones_like(out))
    torch.cuda.synchronize()
    return time.process_time() - start


def ratio(ours, theirs, inputs, backward, rounds):
    pairs = [[seconds(f, inputs, backward) for f in (ours, theirs)] for _ in range(rounds + 1)][1:]
    added = statistics.median(a - b for a, b in pairs)
    return f"{statistics.median(a / b for a, b in pairs):.2f}x ({added * 1e6:+,.0f} µs)"


def time_table():
    from flash_attn import flash_attn_func as flash
    from xformers.ops import memory_efficient_attention

    n, lengths = 1024, [100, 412, 200, 312]
    ahead = torch.arange(n, device="cuda") - torch.arange(n, device="cuda")[:, None]
    causal, flash_causal = partial(direct, is_causal=True), partial(flash, causal=True)
    rows = {
        "full": (flash, direct, tensors(n, n)),
        "causal": (flash_causal, causal, tensors(n, n)),
        "causal, grouped heads": (
            flash_causal,
            partial(causal, enable_gqa=True),
            tensors(n, n, key_heads=1),
        ),
        f"window of {WINDOW}; SDPA is given the mask": (
            partial(flash, window_size=(WINDOW, 0)),
            partial(direct, attn_mask=(ahead <= 0) & (ahead >= -WINDOW)),
            tensors(n, n),
        ),
        "4 packed sequences; SDPA is called for each": (
            packed(lengths, causal=True),
            one_by_one(lengths),
            tensors(n, n),
        ),
        "xformers, full": (memory_efficient_attention, direct, tensors(n, n)),
        "causal, 128 tokens": (flash_causal, causal, tensors(128, 128)),
        "one query": (flash_causal, direct, tensors(1, n)),
        "causal with softcap, which SDPA leaves out": (
            partial(flash_causal, softcap=30.0),
            causal,
            tensors(n, n),
        ),
    }
    print(f"| {n} tokens, {HEADS} heads of {DIM} | Forward | With backward |\n|---|---|---|")
    for name, (ours, theirs, inputs) in rows.items():
        rounds = 11 if inputs[0].shape[1] == n else 101
        cells = [ratio(ours, theirs, inputs, backward, rounds) for backward in (False, True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def peak(function, length):
    inputs = tensors(length, length, heads=1, key_heads=1, dim=16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds(function, inputs, backward=True)
    return f"{(torch.cuda.max_memory_allocated() - before) / 2**20:.1f}"


def memory_table():
    from flash_attn import flash_attn_func as flash

    rows = {
        "causal": lambda n: partial(flash, causal=True),
        f"window of {WINDOW}": lambda n: partial(flash, window_size=(WINDOW, 0)),
        "packed, causal": lambda n: packed([n // 4, n // 8, 5 * n // 8], causal=True),
        "causal with softcap (chunked)": lambda n: partial(flash, causal=True, softcap=30.0),
    }
    print(f"\n| Peak MiB, one head of 16 | {' | '.join(map(str, LENGTHS))} |\n|---|---|---|---|")
    for name, make in rows.items():
        print(f"| {name} | {' | '.join(peak(make(n), n) for n in LENGTHS)} |", flush=True)


if __name__ == "__main__":
    cudashim.install(*sys.argv[1:2] or ["sim"], quiet=True, provide=["flash_attn", "xformers"])
    torch.set_num_threads(1)
    time_table()
    memory_table()
