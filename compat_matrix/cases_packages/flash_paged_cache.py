"""With a block table, flash_attn_with_kvcache finds each token's page, and a new token may start the next one."""
import torch
from flash_attn import flash_attn_with_kvcache

torch.manual_seed(0)
keys, values = torch.randn(2, 3, 256, 1, 32).half()
q, k, v = (torch.randn(1, 1, heads, 32).half() for heads in (2, 1, 1))
k_cache, v_cache = keys.cuda(), values.cuda()
table = torch.tensor([[2, 0]], dtype=torch.int32, device="cuda")
lengths = torch.tensor([256], dtype=torch.int32, device="cuda")
out = flash_attn_with_kvcache(q.cuda(), k_cache, v_cache, k.cuda(), v.cuda(), cache_seqlens=lengths, block_table=table)

keys[0, 0], values[0, 0] = k[0, 0], v[0, 0]
assert torch.equal(k_cache.cpu(), keys) and torch.equal(v_cache.cpu(), values)
seen_keys, seen_values = (torch.cat((t[2], t[0, :1]))[:, 0].double() for t in (keys, values))
want = (q[0, 0].double() @ seen_keys.T / 32 ** 0.5).softmax(-1) @ seen_values
assert torch.allclose(out[0, 0].cpu().double(), want, atol=1e-2)
