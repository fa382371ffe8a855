"""Libraries that find the stand-ins give the results of their own unfused paths."""

import copy
import importlib.util

import pytest
import torch
from harness import program

from tests.provided import reference as ref

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("transformers", "diffusers"))),
    reason="needs the test-libraries extra",
)


@program("sim", "npu", flags=ref.PROVIDE)
def test_transformers():
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes.update(
        num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2, pad_token_id=0
    )
    torch.manual_seed(0)
    ids = torch.randint(3, 50, (3, 9)).cuda()
    mask = (torch.arange(9) >= torch.tensor([[0], [4], [7]])).long().cuda()
    labels = ids.masked_fill(mask.cumsum(1) < 2, -100)
    for config in (
        transformers.MistralConfig(**sizes, sliding_window=4),
        transformers.Gemma2Config(
            **sizes, head_dim=8, sliding_window=4, attn_logit_softcapping=1.0
        ),
    ):
        found = {}
        for route in ("eager", "flash_attention_2", "flash_attention_3"):
            torch.manual_seed(1)
            model = transformers.AutoModelForCausalLM.from_config(
                copy.deepcopy(config), attn_implementation=route, dtype=torch.float16
            ).cuda()

            def train_and_generate(model=model, route=route, found=found):
                out = model.train()(ids, attention_mask=mask, labels=labels)
                out.loss.backward()
                grads = torch.cat([param.grad.flatten() for param in model.parameters()])
                options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
                tokens = model.eval().generate(ids, attention_mask=mask, **options)
                found[route] = (out.logits[mask.bool()], model(ids).logits, grads, tokens)

            assert bool(ref.routes(train_and_generate)) == (route != "eager")
        flashed = found["flash_attention_2"] + found["flash_attention_3"]
        for got, want in zip(flashed, found["eager"] * 2, strict=True):
            ref.close(got, want.detach().cpu().double(), 1e-2, config.model_type)


@program("sim", "npu", flags=ref.PROVIDE)
def test_diffusers():
    import diffusers
    from diffusers.models import activations, attention_dispatch

    activations.is_torch_npu_available = lambda: False  # the profile has no GEGLU
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
    ).cuda()
    x, text = torch.randn(2, 4, 4, 4).cuda().requires_grad_(), torch.randn(2, 5, 8).cuda()
    mask, found = torch.tensor([[1, 1, 0, 0, 0], [1] * 5]).cuda(), []

    def denoise():
        out = unet(x, 3, text, encoder_attention_mask=mask).sample
        found.append((out, *torch.autograd.grad(out.square().sum(), x)))

    assert not ref.routes(denoise)
    unet.enable_xformers_memory_efficient_attention()
    assert ref.routes(denoise)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)

    inputs = list(torch.randn(3, 2, 6, 2, 16).half())
    for backend in ("flash", "flash_varlen", "xformers", "_flash_varlen_3", "sage"):
        with attention_dispatch.attention_backend(backend):
            ref.agree(attention_dispatch.dispatch_attention_fn, ref.attention, inputs, backend)
