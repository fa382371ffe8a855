"""flash_attn caps the scaled scores before it adds ALiBi's bias, and can return each row's log-sum-exp."""
import torch
from flash_attn import flash_attn_func

torch.manual_seed(0)
q, k, v = (torch.randn(2, n, 2, 32).half() for n in (4, 9, 9))
slopes = torch.tensor([0.5, 0.125])
out, lse, _ = flash_attn_func(q.cuda(), k.cuda(), v.cuda(), softcap=2.0, alibi_slopes=slopes.cuda(),
                              return_attn_probs=True)
scores = 2 * (torch.einsum("bihd,bjhd->bhij", q.double(), k.double()) / 32 ** 0.5 / 2).tanh()
scores -= slopes[:, None, None] * (torch.arange(4)[:, None] + 5 - torch.arange(9)).abs()
assert torch.allclose(out.cpu().double(), torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v.double()), atol=1e-2)
assert lse.shape == (2, 2, 4) and lse.dtype == torch.float32
assert torch.allclose(lse.cpu().double(), scores.logsumexp(-1), atol=1e-2)

try:  # programs catch this to fall back
    flash_attn_func(q.cuda().float(), k.cuda().float(), v.cuda().float())
except RuntimeError as error:
    assert "fp16 and bf16" in str(error)
else:
    raise AssertionError("float32 was accepted")
