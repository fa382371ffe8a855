"""apex's optimizers, norms, mixed precision and data parallelism."""

import copy
import io
import itertools
from functools import partial

import pytest
import torch
from harness import ROOT, environment, free_port, program, python, results
from torch import nn

from tests.provided import reference as ref


@program("sim", flags=ref.PROVIDE)
def test_optimizers_that_torch_has_too():
    from apex import optimizers as apex
    from torch import optim

    adam = {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.1}
    sgd = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    torch.manual_seed(0)
    for (ours, theirs, options), dtype in itertools.product(
        [
            (apex.FusedAdam, optim.AdamW, adam),
            (partial(apex.FusedAdam, adam_w_mode=False), optim.Adam, adam),
            (partial(apex.FusedAdam, capturable=True, master_weights=True), optim.AdamW, adam),
            (apex.FusedSGD, optim.SGD, {**sgd, "dampening": 0.3}),
            (apex.FusedSGD, optim.SGD, {**sgd, "nesterov": True}),
            (apex.FusedAdagrad, optim.Adagrad, {"lr": 0.1, "weight_decay": 0.1}),
        ],
        (torch.float32, torch.float16),
    ):
        start = torch.randn(2, 9).to(dtype)
        params = [nn.Parameter(t.cuda()) for t in start]
        wanted = [nn.Parameter(t.double()) for t in start]
        optimizer, other = ours(params, **options), theirs(wanted, **options)
        for step in range(4):
            for param, want in zip(params, wanted, strict=True):
                grad = torch.randn(9).to(dtype)
                param.grad, want.grad = grad.cuda(), grad.double()
            optimizer.step(), other.step()
            if step == 1:
                torch.save(optimizer.state_dict(), saved := io.BytesIO())
                optimizer = ours(params, **options)
                optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
        for param, want in zip(params, wanted, strict=True):
            ref.close(param, want.detach(), ref.TOLERANCE[dtype], (ours, dtype))

    param = nn.Parameter(torch.ones(2, device="cuda").half())
    param.grad = torch.full_like(param, 1e-4)
    first, second = apex.FusedAdam([param]), apex.FusedAdam([param])
    first.step()
    second.load_state_dict(first.state_dict())
    assert second.state[param]["exp_avg_sq"].min() > 0 and second.param_groups[0]["step"] == 1
    assert copy.deepcopy(apex.FusedAdam([param], adam_w_mode=False)).adam_w_mode == 0
    with pytest.raises(RuntimeError, match="AMSGrad"):
        apex.FusedAdam([param], amsgrad=True)


@program(flags=ref.PROVIDE)
def test_layerwise_optimizers():
    from apex.optimizers import FusedLAMB, FusedNovoGrad
    from apex.parallel.LARC import LARC

    def lamb(p, g, state, step, total, decay):
        g = g / max(total, 1)
        state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
        state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
        size = (state["v"] / (1 - 0.999**step)).sqrt() + 1e-6
        move = state["m"] / (1 - 0.9**step) / size + decay * p
        return move * (p.norm() / move.norm() if decay else 1)

    def novograd(p, g, state, step, total, decay):
        state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
        state["v"] = 0.999 * state.get("v", g.square().sum()) + 0.001 * g.square().sum()
        return state["m"] / (1 - 0.9**step) / (state["v"] / (1 - 0.999**step)).sqrt() + decay * p

    def larc(p, g, state, step, total, decay):
        return (g + decay * p) * min(0.02 * p.norm() / (g.norm() + decay * p.norm()) / 0.1, 1)

    torch.manual_seed(0)
    for make, move in (
        (FusedLAMB, lamb),
        (FusedNovoGrad, novograd),
        (lambda groups, lr: LARC(torch.optim.SGD(groups, lr)), larc),
    ):
        wanted, states, decays = list(torch.randn(2, 9).double()), [{}, {}], (0.1, 0.0)
        params = [nn.Parameter(t.float().cuda(1)) for t in wanted]
        optimizer = make(
            [{"params": [p], "weight_decay": d} for p, d in zip(params, decays, strict=True)],
            lr=0.1,
        )
        for step, size in enumerate((2, 0.05, 1), 1):
            grads = torch.randn(2, 9) * size
            for i in range(2):
                params[i].grad = grads[i].cuda(1)
                wanted[i] = wanted[i] - 0.1 * move(
                    wanted[i], grads[i].double(), states[i], step, grads.norm(), decays[i]
                )
            optimizer.step()
        ref.close(torch.stack(params), torch.stack(wanted), 1e-5, move)


@program(flags=ref.PROVIDE)
def test_multi_tensor_functions():
    import amp_C
    import apex_C
    import fused_layer_norm_cuda  # noqa: F401
    from apex.multi_tensor_apply import multi_tensor_applier as apply

    flag = torch.zeros(1, dtype=torch.int32, device="cuda")
    halves = [torch.tensor(values).half().cuda() for values in ([3.0, 4.0], [12.0])]
    total, each = apply(amp_C.multi_tensor_l2norm, flag, [halves], True)
    assert (total.tolist(), each.tolist(), total.dtype) == ([13], [5, 12], torch.float32)
    floats = [t.float() for t in halves]
    apply(amp_C.multi_tensor_scale, flag, [halves, floats], 2.0**14)
    apply(amp_C.multi_tensor_axpby, flag, [floats, halves, halves], 2.0**-14, 2.0, -1)
    assert apex_C.flatten(halves).tolist() == [9, 12, 36] and not flag.item()
    halves[1].fill_(torch.inf)
    apply(amp_C.multi_tensor_scale, flag, [halves, floats], 1.0)
    assert flag.item() == 1


@program("sim", flags=ref.PROVIDE)
def test_norms():
    from apex import normalization as apex
    from apex.contrib.layer_norm import FastLayerNorm
    from apex.normalization import fused_layer_norm as functions

    x, (weight, bias) = torch.randn(3, 2, 8), torch.randn(2, 8)
    for dtype in ref.TOLERANCE:
        inputs = [t.to(dtype) for t in (x, weight, bias)]
        ours = partial(functions.fused_layer_norm_affine, normalized_shape=(8,))
        ref.agree(ours, partial(ref.norm, eps=1e-6, rms=False), inputs)
        ours = partial(functions.fused_rms_norm_affine, normalized_shape=(8,))
        ref.agree(ours, partial(ref.norm, bias=0, eps=1e-6, rms=True), inputs[:2])
    x = x.cuda()
    for kind in (apex.MixedFusedLayerNorm, apex.MixedFusedRMSNorm):
        assert kind(8).cuda().half()(x).dtype == torch.half
    for layer in (
        apex.FusedLayerNorm((2, 8)).cuda(),
        apex.FusedRMSNorm(8).cuda(),
        FastLayerNorm(8).cuda(),
    ):
        torch.testing.assert_close(torch.jit.script(layer)(x), layer(x))
        torch.testing.assert_close(
            torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x)
        )
        with torch.autocast("cuda", torch.bfloat16):
            assert layer(x).dtype == torch.bfloat16


@program("sim", "npu", flags=ref.PROVIDE)
def test_mixed_precision_follows_float32():
    from apex import amp

    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2)).cuda()
    batches = torch.randn(3, 2, 16, 8).cuda()

    def train(level):
        model = copy.deepcopy(start)
        nn.init.zeros_(model[3].weight)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        options = {"opt_level": level or "O1", "enabled": bool(level), "loss_scale": "128"}
        model, optimizer = amp.initialize(model, optimizer, verbosity=0, **options)
        model.load_state_dict(start.state_dict())
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for step, halves in enumerate(batches):
            for delay, batch in zip((step == 1, False), halves, strict=True):
                out = model(batch[:, :6])
                loss = nn.functional.mse_loss(out, batch[:, 6:])
                with amp.scale_loss(loss, optimizer, delay_unscale=delay) as scaled:
                    scaled.backward()
            size = nn.utils.clip_grad_norm_(amp.master_params(optimizer), 5.0)
            optimizer.step(), schedule.step(), (model if step else optimizer).zero_grad()
        dtypes = (model[0].weight.dtype, model[1].weight.dtype, out.dtype)
        return model.state_dict(), size.float(), dtypes, next(amp.master_params(optimizer)).dtype

    wanted = train(None)
    half, full = torch.float16, torch.float32
    for level, dtypes, master in (
        ("O0", (full, full, full), full),
        ("O2", (half, full, full), full),
        ("O3", (half, half, full), half),
        ("O1", (full, full, half), full),
    ):
        found = train(level)
        assert found[2:] == (dtypes, master), level
        torch.testing.assert_close(found[:2], wanted[:2], atol=5e-3, rtol=5e-3)

    x = batches[0, 0]
    assert (x @ x.T).dtype == half and amp.float_function(torch.neg)(x.half()).dtype == full
    with amp.disable_casts():
        assert (x @ x.T).dtype == full


@program(flags=ref.PROVIDE)
def test_an_overflow_skips_the_step_and_halves_the_scale():
    from apex import amp
    from apex.optimizers import FusedAdam

    model = nn.Linear(2, 1).cuda()
    with (
        pytest.raises(RuntimeError, match="has not been initialized"),
        amp.scale_loss(torch.ones(()), []),
    ):
        pass
    with pytest.raises(RuntimeError, match="letter O"):
        amp.initialize(model, opt_level="01")
    model, optimizer = amp.initialize(model, FusedAdam(model.parameters(), lr=0.1), opt_level="O2")
    for scale, moves in ((2.0**15, False), (2.0**15, True)):
        before = model.weight.clone()
        with amp.scale_loss(model(torch.ones(1, 2).cuda()).sum(), optimizer) as scaled:
            scaled.backward()
        optimizer.step()
        assert amp.state_dict()["loss_scaler0"] == {"loss_scale": scale, "unskipped": int(moves)}
        assert torch.equal(before, model.weight) != moves
    amp.load_state_dict({"loss_scaler0": {"loss_scale": 8.0, "unskipped": 1999}})
    with amp.scale_loss(model(torch.ones(1, 2).cuda()).sum(), optimizer) as scaled:
        scaled.backward()
    assert amp._amp_state.loss_scalers[0].loss_scale() == 16

    with pytest.raises(MemoryError), amp.scale_loss(model.bias.sum(), optimizer):
        raise MemoryError
    optimizer.zero_grad()
    with amp.scale_loss(model.bias.sum(), optimizer) as scaled:
        scaled.backward()
    assert list(amp.master_params(optimizer))[1].grad.item() == 1


def test_two_ranks():
    script = ROOT / "tests" / "programs" / "stand_ins_on_two_ranks.py"
    runner = ("-m", "cudashim.run", "--backend", "sim", *ref.PROVIDE)
    done = python(*runner, script, env=environment(MASTER_PORT=free_port()))
    assert results(done) == ["rank 0 agrees", "rank 1 agrees"]


@program("sim", "npu", flags=ref.PROVIDE)
def test_o1_casts_by_apex_s_lists_in_every_thread_and_in_the_backward_pass():
    import threading

    from apex import amp
    from flash_attn import flash_attn_func
    from torch.utils.checkpoint import checkpoint

    import cudashim

    originals = torch.mm, torch.nn.functional.linear
    net = torch.nn.LSTM(4, 4).cuda()
    x = torch.full((2, 4), 300.0, device="cuda", requires_grad=True)
    q = torch.randn(1, 5, 2, 8, device="cuda").half()
    before = flash_attn_func(q, q, q, softcap=2.0)
    net, optimizer = amp.initialize(net, torch.optim.SGD(net.parameters(), 0.1), verbosity=0)
    assert torch.equal(flash_attn_func(q, q, q, softcap=2.0), before)  # a kernel is not cast
    assert (x.half() * torch.tensor(300.0, device="cuda")).isfinite().all()
    assert net(x.half())[0].dtype == net(x)[0].dtype == torch.float16
    assert (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == torch.float32
    with amp.disable_casts():
        assert (x @ x.T).dtype == torch.float32
    with pytest.raises(NotImplementedError, match="BCEWithLogitsLoss"):
        torch.nn.BCELoss()(x.half().sigmoid(), x.half().sigmoid())
    seen = []

    def product(x):
        seen.append((x @ x.T).dtype)
        return x * 2

    thread = threading.Thread(target=product, args=[x])
    thread.start(), thread.join()
    with amp.scale_loss(checkpoint(product, x, use_reentrant=True).sum(), optimizer) as loss:
        loss.backward()
    assert seen == [torch.float16] * 3
    cudashim.uninstall()
    assert (torch.mm, torch.nn.functional.linear) == originals and "__add__" not in vars(
        torch.Tensor
    )


@program(flags=ref.PROVIDE)
def test_o2_casts_a_program_s_own_batch_class():
    import collections

    from apex import amp

    class Batch:
        def __init__(self, x):
            self.x = x

        def to(self, dtype):
            return Batch(self.x.to(dtype))

    class Net(torch.nn.Linear):
        def forward(self, batch, more):
            return Batch(super().forward(batch.x) + super().forward(more["x"]))

    x = torch.ones(2, device="cuda")
    net = amp.initialize(Net(2, 2).cuda(), opt_level="O2", verbosity=0)
    assert net(Batch(x), collections.UserDict(x=x)).x.dtype == torch.float32


@program(flags=ref.PROVIDE)
def test_capturable_adam_skips_an_overflow_even_in_a_graph():
    from apex.optimizers import FusedAdam

    weight = torch.ones(2, device="cuda", dtype=torch.float16, requires_grad=True)
    optimizer = FusedAdam([weight], lr=0.25, eps=1.0, capturable=True, master_weights=True)
    scaler = torch.amp.GradScaler("cuda", init_scale=8.0, backoff_factor=1 - 1e-9)
    scaler.scale(weight.float().sum()).backward()
    weight.grad.fill_(torch.inf)
    scaler.step(optimizer), scaler.update()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scaler.step(optimizer), scaler.update()
    for grad, want in ((torch.inf, 1.0), (8.0, 0.875), (torch.nan, 0.875), (8.0, 0.75)):
        weight.grad.fill_(grad)
        graph.replay()
        assert weight.tolist() == [want] * 2, (grad, weight)


@program(flags=ref.PROVIDE)
def test_mixed_precision_lamb_follows_float32_lamb_under_a_scaler():
    from apex.optimizers import FusedLAMB, FusedMixedPrecisionLamb

    half = torch.arange(1.0, 5.0, device="cuda").half().requires_grad_()
    full = half.detach().float().requires_grad_()
    ours = FusedMixedPrecisionLamb([half], 1e-4, reduced_precision_dtype=torch.float16)
    theirs, scaler = FusedLAMB([full], 1e-4), torch.amp.GradScaler("cuda", init_scale=4.0)
    for factor in (1.0, torch.inf, *[1.0] * 9):  # each step is too small for float16 alone
        ours.zero_grad()
        scaler.scale(half.float().sum() * factor).backward()
        scaler.step(ours), scaler.update()
        if factor == 1:
            full.grad = torch.ones_like(full)
            theirs.step()
    assert torch.equal(half, full.half()) and half[0] < 1
