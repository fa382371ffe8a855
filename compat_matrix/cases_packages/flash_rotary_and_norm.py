"""flash_attn's rotary embedding turns q and k in place and leaves v; its fused norm returns the new residual."""
import torch
from flash_attn.layers.rotary import RotaryEmbedding
from flash_attn.ops.triton.layer_norm import rms_norm_fn

torch.manual_seed(0)
host = torch.randn(2, 5, 3, 2, 16).half()
qkv = host.cuda()
RotaryEmbedding(16, device="cuda")(qkv, seqlen_offset=3)
angles = (torch.arange(3, 8)[:, None] * 10000.0 ** -(torch.arange(8) / 8))[:, None, None]
a, b = host[:, :, :2].float().chunk(2, -1)
want = torch.cat((a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()), -1)
assert torch.allclose(qkv[:, :, :2].cpu().float(), want, atol=1e-2)
assert torch.equal(qkv[:, :, 2].cpu(), host[:, :, 2])

x, residual, weight = torch.randn(4, 32).half(), torch.randn(4, 32), torch.rand(32)
out, total = rms_norm_fn(x.cuda(), weight.cuda(), None, residual=residual.cuda(), prenorm=True)
assert out.dtype == torch.float16 and total.dtype == torch.float32
assert torch.allclose(total.cpu(), x + residual)
want = (x + residual) * (x + residual).square().mean(-1, keepdim=True).rsqrt() * weight
assert torch.allclose(out.cpu().float(), want, atol=1e-2)
