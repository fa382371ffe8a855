import importlib.util

import pytest
import torch
from harness import program


@program()
def test_attention_layers_leave_their_fast_path_when_compiled_too():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1).cuda().eval()
    x, padding = torch.randn(2, 4, 8).cuda(), torch.tensor([[False] * 3 + [True]] * 2).cuda()
    with torch.no_grad():
        assert not encoder(x, src_key_padding_mask=padding)[:, 3].any()  # the fast path's zeros
        with torch.autocast("cuda"):
            eager = encoder(x, src_key_padding_mask=padding)
            compiled = torch.compile(encoder.layers[0], backend="eager", fullgraph=True)(x)
    assert eager[:, 3].any() and eager.dtype is compiled.dtype is torch.float32


@program()
def test_a_compiled_function_that_enables_it_again_keeps_the_outer_dtype():
    def again(x):
        with torch.autocast("cuda", enabled=False):
            plain = x @ x
            with torch.autocast("cuda"):
                return plain, x @ x

    def nested(x):
        with torch.autocast("cuda", torch.bfloat16):
            return again(x)

    x = torch.ones(2, 2, device="cuda")
    compiled = torch.compile(again, backend="aot_eager", fullgraph=True)
    for dtype in (torch.bfloat16, torch.float16):
        if torch.__version__ < "2.7":  # with no shim too, it keeps the first dtype's graph
            torch.compiler.reset()
        with torch.autocast("cuda", dtype):
            assert [y.dtype for y in compiled(x)] == [torch.float32, dtype]
    results = torch.compile(nested, backend="aot_eager", fullgraph=True)(x)
    assert [y.dtype for y in results] == [torch.float32, torch.bfloat16]
    assert not torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") is torch.float16


@program()
def test_checkpointing_enters_it_again_around_host_inputs():
    weight, seen = torch.ones(2, 2, device="cuda", requires_grad=True), []

    def block(host):
        seen.append((host.cuda() @ weight).dtype)
        return (host.cuda() @ weight).sin()

    with torch.autocast("cuda"):
        y = torch.utils.checkpoint.checkpoint(block, torch.ones(2, 2), use_reentrant=False)
    y.sum().backward()
    assert seen == [torch.float16] * 2


@program("sim", "npu")
def test_scripted_code_follows_its_own_regions_and_its_callers():
    @torch.jit.script
    def own(x):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            low = x @ x
            wide = low.exp()
            with torch.cuda.amp.autocast(enabled=False):
                plain = x @ x
        return low, wide, plain

    @torch.jit.script
    def callers(x):
        return x @ x, torch.is_autocast_enabled()

    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    layer = torch.jit.script(torch.nn.Linear(2, 2).cuda())
    for _ in range(4):  # the executor optimises after a few runs
        assert [y.dtype for y in own(x)] == [torch.bfloat16, torch.float32, torch.float32]
        for dtype in (torch.float16, torch.bfloat16, None):
            with torch.autocast("cuda", dtype, enabled=bool(dtype)):
                (y, enabled), z = callers(x), layer(x)
            assert (y.dtype, z.dtype, enabled) == (dtype or x.dtype, dtype or x.dtype, bool(dtype))
            (y + z).sum().backward()
    if x.get_device() != torch.ones(1).get_device() and not x.is_cpu:
        assert own(torch.ones(2, 2))[0].dtype is torch.float32


@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="needs torchvision")
@program()
def test_torchvisions_operators_run_in_float32():
    from torchvision import ops

    image, weight = torch.randn(1, 4, 5, 5).cuda().half(), torch.randn(1, 4, 3, 3).cuda()
    offset, boxes = torch.randn(1, 18, 3, 3).cuda(), torch.tensor([[0.0, 0, 0, 4, 4]]).cuda()
    calls = [lambda x: ops.deform_conv2d(x, offset, weight)]
    for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
        calls.append(lambda x, pool=pool: pool(x, boxes, 2))
    for call in calls:
        with torch.autocast("cuda"):
            result = call(image)
        torch.testing.assert_close(result, call(image.float()).half(), rtol=0, atol=0)
