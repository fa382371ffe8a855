import torch
from harness import program
from torch.nn.functional import scaled_dot_product_attention


@program()
def test_attention_matches_the_cpu_and_its_memory_grows_linearly():
    peaks = []
    for length in (256, 1024):
        on_host = [torch.randn(1, 2, length, 8, requires_grad=True) for _ in "qkv"]
        moved = [tensor.detach().cuda().requires_grad_() for tensor in on_host]
        torch.cuda.reset_peak_memory_stats()
        for inputs in (on_host, moved):
            scaled_dot_product_attention(*inputs, is_causal=True).square().sum().backward()
        peaks.append(torch.cuda.max_memory_allocated())
        for expected, got in zip(on_host, moved, strict=True):
            torch.testing.assert_close(got.grad.cpu(), expected.grad)
    assert peaks[1] < 5 * peaks[0] and torch.sim.kernel_count(0) > 0
