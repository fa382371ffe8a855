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


@program()
def test_attention_with_dropout_is_linear_too_and_follows_the_seed():
    peaks = []
    for length in (300, 1200):
        query = torch.randn(1, 1, length, 8, device="cuda", requires_grad=True)
        torch.cuda.reset_peak_memory_stats()
        results = []
        for seed in (0, 0, 1):
            torch.cuda.manual_seed(seed)
            results.append(scaled_dot_product_attention(query, query, query, dropout_p=0.1))
            results[-1].sum().backward()
        peaks.append(torch.cuda.max_memory_allocated())
        assert results[0].equal(results[1]) and not results[0].equal(results[2])
    assert peaks[1] < 5 * peaks[0]
