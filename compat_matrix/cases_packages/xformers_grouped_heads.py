"""xformers takes grouped heads as five dimensions, with the keys expanded over each group."""
import torch
from xformers.ops import memory_efficient_attention, unbind

torch.manual_seed(0)
q, kv = torch.randn(2, 5, 2, 3, 32).half(), torch.randn(2, 7, 2, 2, 1, 32).half()
k, v = (t.expand(2, 7, 2, 3, 32) for t in unbind(kv.cuda(), 2))
out = memory_efficient_attention(q.cuda(), k, v)
k, v = kv.double()[..., 0, :].unbind(2)
weights = (torch.einsum("bighd,bjgd->bghij", q.double(), k) / 32 ** 0.5).softmax(-1)
assert out.shape == q.shape
assert torch.allclose(out.cpu().double(), torch.einsum("bghij,bjgd->bighd", weights, v), atol=1e-2)
