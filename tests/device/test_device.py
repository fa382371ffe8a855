import copy

import pytest
import torch
from harness import program


@program()
def test_operators_without_a_cpu_kernel_match_the_cpu():
    nn = torch.nn
    for model, batch in [
        (nn.LSTM(3, 4, 2, bidirectional=True), torch.randn(5, 2, 3)),
        (nn.GRU(3, 4, 2), torch.randn(5, 2, 3)),
        (nn.GRU(3, 4, bias=False), torch.randn(5, 2, 3)),
        (nn.ConvTranspose2d(2, 2, 3), torch.randn(1, 2, 4, 4)),
        (nn.Embedding(5, 3, sparse=True), torch.tensor([1, 1, 4])),
    ]:
        results = []
        for device in ("cpu", "cuda:1"):
            moved = copy.deepcopy(model).to(device)
            output = moved(batch.to(device))
            output = output[0] if isinstance(output, tuple) else output
            output.square().sum().backward()
            results.append(
                [output, *(parameter.grad.to_dense() for parameter in moved.parameters())]
            )
        torch.testing.assert_close(results[1], results[0], check_device=False)
    assert torch.sim.kernel_count(1) > 100 and torch.sim.kernel_count(0) == 0


@program()
def test_sparse_and_nested_tensors():
    dense = torch.eye(3)
    for sparse in (dense.to_sparse().cuda(), dense.cuda().to_sparse_csr()):
        assert sparse.is_cuda and (sparse @ torch.ones(3, 1).cuda()).tolist() == [[1]] * 3
        assert sparse.cpu().to_dense().equal(dense)
    backwards = torch.tensor([[1, 0], [1, 0]]).cuda(), torch.ones(2).cuda(), (2, 2)
    with pytest.raises(RuntimeError, match="uncoalesced"):
        torch._validate_sparse_coo_tensor_args(*backwards, True)
    with torch.sparse.check_sparse_tensor_invariants():
        ordered = torch.sparse_coo_tensor(backwards[0].flip(1), *backwards[1:], is_coalesced=True)
    assert ordered.is_cuda and ordered.to_dense().tolist() == [[1, 0], [0, 1]]
    shape = torch.tensor([[1], [2]]), torch.tensor([[1], [1]]), torch.tensor([0, 1])
    assert torch._nested_view_from_buffer_copy(dense[1].cuda(), *shape)[1].tolist() == [1, 0]
    encoder = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1
    ).eval()
    batch, padding = (
        torch.randn(2, 3, 4),
        torch.tensor([[False, False, True], [False, False, False]]),
    )
    with torch.no_grad():
        expected = encoder(batch, src_key_padding_mask=padding)
        got = encoder.cuda()(batch.cuda(), src_key_padding_mask=padding.cuda())
    torch.testing.assert_close(got.cpu()[~padding], expected[~padding])


@program()
def test_a_view_is_an_inference_tensor_only_if_its_base_is():
    def bases():
        dense = torch.ones(4, 2, device="cuda")
        return dense, dense.to_sparse(), torch.nested.nested_tensor([dense, dense[:2]])

    def views(dense, sparse, nested):
        pairs = torch.view_as_complex(dense)
        plain = dense.unfold(0, 2, 1), pairs, torch.view_as_real(pairs)
        return *plain, sparse.values(), nested.view(2, -1, 2, 1)

    normal = bases()
    with torch.inference_mode():
        assert not any(view.is_inference() for view in views(*normal))
        assert all(view.is_inference() for view in views(*bases()))


@program()
def test_a_sparse_tensors_like_is_made_where_it_is_asked_for():
    for sparse in (torch.eye(2).cuda().to_sparse(), torch.eye(2).cuda().to_sparse_csr()):
        assert torch.empty_like(sparse, device="cpu").is_cpu and torch.empty_like(sparse).is_cuda


@program()
def test_devices_mix_only_where_cuda_lets_them():
    x, host = torch.ones(2, device="cuda"), torch.ones(2)
    assert x[torch.tensor([0])].is_cuda and (torch.tensor(2.0) * x).is_cuda
    weight = torch.nn.Parameter(x.clone())
    weight.grad = x
    torch.optim.SGD([weight], lr=torch.tensor([0.5]), fused=True).step()
    assert weight.tolist() == [0.5, 0.5]
    for mixed in (
        lambda: x + x.cuda(1),
        lambda: torch.cat([x, host]),
        lambda: host.add_(x),
        lambda: torch.tensor(1.0).add_(x[0]),
        lambda: torch.nn.Linear(2, 2)(x),
        lambda: torch.nn.functional.embedding(host.long(), x.view(2, 1)),
        lambda: torch.rand(1, device="cuda", generator=torch.Generator()),
    ):
        with pytest.raises(RuntimeError, match="device"):
            mixed()


@program()
def test_long_sums_of_16_bit_numbers_are_kept_in_float32():
    from torch.nn import functional as F

    ids = torch.zeros(1, 8192, dtype=torch.int32, device="cuda")
    for dtype in (torch.bfloat16, torch.float16):
        rows = torch.rand(8192, 4, device="cuda", dtype=dtype)
        for use in (
            lambda w, x=rows: F.layer_norm(x, (4,), w.detach()[0], w[0]),
            lambda w: F.embedding(ids, w),
            lambda w: w[ids],
            lambda w: F.embedding_bag(ids, w, mode="sum"),
        ):
            weight = torch.ones(1, 4, device="cuda", dtype=dtype, requires_grad=True)
            use(weight).sum().backward()
            assert weight.grad.dtype == dtype and weight.grad.tolist() == [[8192] * 4]
        table = rows.new_zeros(2, 2)
        column = table[:, 1]
        assert column.index_put_((ids[0],), rows.new_ones(()), accumulate=True) is column
        assert table.is_cuda and table.tolist() == [[0, 8192], [0, 0]]
        pooled = F.adaptive_avg_pool3d(rows.new_ones(1, 32, 32, 32), 2)
        assert pooled.dtype == dtype and (pooled == 1).all()


@program()
def test_resizing_keeps_values_views_and_accounts():
    x = torch.arange(4.0, device="cuda")
    view = x[1:]
    x.resize_(1024)
    x[1] = 9
    assert view.tolist() == [9, 2, 3] and torch.sim.memory_allocated() == 4096
    x.untyped_storage().resize_(0)
    assert torch.sim.memory_allocated() == 0
    out = torch.empty(0, device="cuda")
    assert torch.mul(torch.ones(2, device="cuda"), 3, out=out) is out and out.tolist() == [3, 3]


@program()
def test_a_lazy_clone_is_copied_at_the_first_write():
    x = torch.ones(2, device="cuda")
    clone = x._lazy_clone()
    assert (x + clone).tolist() == [2, 2] and torch._C._is_cow_tensor(clone)
    clone += 1
    x.mul_(5)
    assert (x.tolist(), clone.tolist()) == ([5, 5], [2, 2])
    assert x.resize_(1024)[:2].tolist() == [5, 5]
    del x, clone
    assert torch.cuda.memory_allocated() == 0


@program()
def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    assert torch.empty(3, device="cuda").isnan().all()


@program()
def test_half_precision_products_round_once_and_keep_their_errors():
    a, image = torch.randn(8, 64).half(), torch.randn(1, 8, 5, 5).half()
    assert (a.cuda() @ a.cuda().T).cpu().equal((a.float() @ a.float().T).half())
    layer = torch.nn.Conv2d(8, 2, 3).half().cuda()
    layer(image.cuda()).sum().backward()
    assert layer.weight.grad.dtype is torch.float16 and layer.bias.grad.tolist() == [9, 9]
    assert torch.nn.functional.avg_pool3d(image.cuda(), 2).dtype is torch.float16
    with pytest.raises(RuntimeError, match="same dtype"):
        a.cuda() @ a.cuda().T.bfloat16()


@program()
def test_running_out_is_told_in_cudas_words():
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 9.00 GiB. GPU 1 has a total cap"):
        torch.empty(9 << 30, dtype=torch.uint8, device="cuda:1")


@program()
def test_half_precision_operators_that_the_cpu_lacks():
    functional, target = torch.nn.functional, torch.tensor([0, 2]).cuda()
    for work in (
        lambda x: functional.interpolate(x, size=2, mode="bicubic", antialias=True),
        lambda x: functional.interpolate(x, size=2, mode="bilinear", antialias=True),
        lambda x: functional.multi_margin_loss(x[0, 0, :2], target),
        lambda x: x[0, 0].trace(),
    ):
        half = torch.rand(1, 1, 4, 4, device="cuda").half().requires_grad_()
        full = half.detach().float().requires_grad_()
        results = [(y, *torch.autograd.grad(y.sum(), x)) for x in (half, full) for y in [work(x)]]
        torch.testing.assert_close(results[0], [each.half() for each in results[1]])
