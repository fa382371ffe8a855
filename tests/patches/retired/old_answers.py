"""Old spellings, and what real old releases answered for them on seeded inputs.

    path/to/old/python tests/patches/retired/old_answers.py

records the answers of that Python's torch in `answers/`. So this file runs on Python 3.7 and torch
1.1 too. The tests run the same spellings under the shim, with every input on the device.

A spelling is statements that end in an expression. `rand(...)` makes an input, and the gradients
of a weighted sum of the results are compared too, where the old torch could compute them.
"""

import contextlib
import io
import json
import math
import random
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torch.utils.data
from torch import nn

ANSWERS = Path(__file__).with_name("answers")
_FLAGS = ("False", "True")
_SCHEDULERS = (
    "StepLR(o, 2, verbose=True)",
    "StepLR(o, 2, 0.5, -1, True)",
    "MultiStepLR(o, [1, 3], verbose=False)",
    "LambdaLR(o, lambda e: 1 / (1 + e), verbose=True)",
    "MultiplicativeLR(o, lambda e: 0.9, verbose=True)",
    "ExponentialLR(o, 0.9, verbose=True)",
    "ConstantLR(o, verbose=True)",
    "LinearLR(o, verbose=True)",
    "CosineAnnealingLR(o, 4, verbose=True)",
    "CyclicLR(o, 0.1, 1.0, 2, verbose=True)",
    "OneCycleLR(o, 1.0, 10, verbose=True)",
    "CosineAnnealingWarmRestarts(o, 2, verbose=False)",
)
_SGD = "o = torch.optim.SGD([nn.Parameter(rand(1).detach())], 1.0, 0.9); L = torch.optim.lr_scheduler; "
_RATES = "[(o.step(), s.step({}), o.param_groups[0]['lr'])[2] for _ in range(4)]"

SPELLINGS = {
    "1.1": [
        "a = rand(3, 3); torch.potrf(a @ a.t() + eye(3))",
        "a = rand(3, 3); (a @ a.t() + eye(3)).potrf(upper=False)",
        "torch.potrs(rand(3, 2).detach(), (rand(3, 3).triu() + 2 * eye(3)).detach())",
        "torch.potri((rand(3, 3).triu() + 2 * eye(3)).detach())",
        "torch.gesv(rand(3, 2), rand(3, 3))",
        "torch.gels(rand(4, 2), rand(4, 3))",
        "torch.trtrs(rand(3, 2), rand(3, 3).triu() + 2 * eye(3))[0]",
        "torch.btrifact(rand(2, 3, 3).detach())",
        "torch.btrifact_with_info(rand(2, 3, 3).detach())",
        "torch.btrisolve(rand(2, 3).detach(), *torch.btrifact(rand(2, 3, 3).detach()))",
        "torch.btriunpack(*torch.btrifact(rand(2, 3, 3).detach()))",
        "x = rand(2, 3); 1 - (x > 0), x.masked_fill(1 - (x > 0), 7)",
        "Scale(3.0)(rand(2, 3), rand(2, 3))",
        "x = rand(3, 2); x.t().clone().view(3, 2)",
    ],
    "1.6": [
        *(
            spelling.format(n=n, normalized=normalized, onesided=onesided)
            for n in (1, 2, 3)
            for normalized in _FLAGS
            for onesided in _FLAGS
            for spelling in (
                "torch.rfft(rand(2, 2, 3), {n}, {normalized}, {onesided})",
                "torch.irfft(rand(2, 2, 3, 2), {n}, {normalized}, {onesided})",
            )
        ),
        *(
            f"torch.{name}(rand(2, 3, 2, 2), {n}, normalized={normalized})"
            for name in ("fft", "ifft")
            for n, normalized in ((1, False), (2, True), (3, False))
        ),
        "rand(2, 4).rfft(1).irfft(1, signal_sizes=(4,))",
        "rand(3, 2).fft(1).ifft(1, True)",
        "torch.irfft(rand(3, 4).rfft(2) * rand(3, 4).rfft(2).pow(2).sum(-1, True), 2, signal_sizes=[3, 4])",
        "torch.irfft(rand(2, 4, 2), 1, onesided=False, signal_sizes=[4])",
        "torch.rfft(rand(4, 3).t(), signal_ndim=2).view(-1)",
        "torch.stft(rand(2, 12), 4)",
        "torch.stft(rand(16), 8, 4, 6, rand(6).detach(), False, 'reflect', True, False)",
        "rand(1, 12).stft(n_fft=6, hop_length=3, pad_mode='constant', onesided=True)",
        "torch.istft(torch.stft(rand(2, 12), 4), 4, length=12)",
        "torch.stft(rand(12), 4, onesided=False).istft(4, onesided=False)",
        "w, v = torch.symeig(rand(4, 4), True); w, v.abs()",
        "w, v = rand(2, 3, 3).symeig(eigenvectors=True, upper=False); w, v.abs()",
        "torch.symeig(rand(3, 3).detach())",
        "r = torch.symeig(rand(3, 3).detach(), True); r.eigenvalues, r.eigenvectors.abs()",
        "torch.eig(rand(4, 4).detach())",
        "w, v = rand(5, 5).detach().eig(True); w, v.abs()",
        "a = rand(3, 3); w, v = torch.eig(a + a.t(), eigenvectors=True); w.sort(0)[0], v.abs().sum(1)",
        "torch.solve(rand(3, 2), rand(3, 3))",
        "rand(3, 3).solve(rand(3, 3, 3)).solution",
        "torch.solve(rand(2, 1, 2, 1), rand(3, 2, 2))",
        "out = (eye(0), eye(0)); torch.solve(rand(2, 1).detach(), rand(2, 2).detach(), out=out); out",
        "torch.lstsq(rand(5, 2), rand(5, 3))",
        "torch.lstsq(rand(2, 2), rand(2, 4))",
        "rand(3).lstsq(rand(3, 3)).solution",
        "a = rand(4, 2).detach(); a = a @ a.t(); torch.matrix_rank(a), torch.matrix_rank(a, symmetric=True), torch.matrix_rank(a, 100.0)",
        "a = rand(3, 3).detach().triu(1); torch.matrix_rank(a, True), torch.matrix_rank(a.t(), 0.01, True)",
        "torch.qr(rand(4, 3)), rand(3, 2).detach().qr(some=False).Q",
        "a = rand(3, 3); a = a @ a.t() + eye(3); torch.cholesky(a), a.cholesky(upper=True)",
        "torch.linspace(0, 1)[::9], torch.logspace(0, 1, base=2)[::9]",
        "x = rand(2, 3); m = (x > 0).byte(); x.masked_fill(m, 2), torch.masked_select(x, m), x.masked_scatter(m, rand(6))",
        "x = rand(2, 3) * 1; m = (x > 0).byte(); x.masked_fill_(mask=m, value=2); x[1 - m] = 5; x",
        "x = rand(2, 1, 2); attention()(x, x, x, key_padding_mask=(eye(2)[:1] > 0).byte(), attn_mask=(eye(2) > 2).byte())",
        "F.binary_cross_entropy(rand(3, 1).sigmoid(), rand(3).detach().sigmoid())",
        "nn.BCELoss(reduction='none')(rand(3).sigmoid(), rand(3, 1).detach().sigmoid())",
        "nn.MarginRankingLoss(0.5)(rand(3), rand(3), rand(3, 1).detach().sign())",
        "nn.TripletMarginLoss(margin=0.0)(rand(4, 3), rand(4, 3), rand(4, 3))",
        "torch.distributions.Bernoulli(logits=rand(2, 3)).log_prob(rand(3).detach().sigmoid())",
        "nn.LSTM(np.int64(3), np.int64(2)).weight_ih_l0.shape",
        "nn.Dropout().train(0).training == 0, len(nn.ParameterList(parameters=[nn.Parameter(eye(1))]))",
        "m = nn.ConvTranspose2d(1, 1, 3, 2); m._output_padding(rand(1, 1, 2, 2), (6, 5), m.stride, m.padding, m.kernel_size)",
        "(rand(5).detach() * 9).long().clamp_(-0.5, 2.5)",
        "p = nn.Parameter(rand(6).detach()); p.view(2, 3)[:, 1] += 2; p[0] = 7; p.detach()",
        "best = rand(4, 3).topk(2, 1)[1].t(); hits = best.eq(1); first = hits[:1].view(-1); first, hits[:2].view(-1)",
        "y = rand(3, 2).t().exp(); z = y.view(-1); y, z",
        "y = rand(3, 4).t().sin(); y[1:3].view(-1).mul_(2); y",
        "y = F.conv2d(rand(2, 3, 3, 2).permute(0, 3, 1, 2), rand(2, 2, 2, 2)).relu(); y.view(2, -1)",
        "torch._C._jit_get_operation('aten::grid_sampler_2d_backward')(*[rand(1, 2, 2, 2).detach() for _ in range(3)], 0, 0, False)",
        "p = nn.Parameter(rand(3).detach()); o = torch.optim.AdamW([p], betas=(0, 0.9)); p.pow(2).sum().backward(); o.step(); p.detach()",
        _SGD
        + "s = L.ReduceLROnPlateau(o, 'min', 0.5, 0, False, 1e-4, 'abs'); s.is_better(1, 2), "
        + _RATES.format("1.0"),
        "iter(torch.utils.data.DataLoader([4, 5], 2)).next()",
        "list(torch._utils._accumulate([1, 2, 3])), torch._six.inf > 1e308, isinstance(b'', torch._six.string_classes)",
        "np.zeros(1, np.float).dtype.name, np.int(2.5), np.asscalar(np.ones(1)), np.alen(3), np.product([2, 3]).item()",
        "np.in1d([[1, 2]], [2]).tolist(), np.asfarray([1], int).dtype.name, np.msort([[2], [1]]).tolist(), np.trapz([1, 2]).item()",
    ],
    "1.12": [
        *(f"{_SGD}s = L.{scheduler}; {_RATES.format('')}" for scheduler in _SCHEDULERS),
        _SGD + "s = L.ReduceLROnPlateau(o, patience=0, verbose=True); " + _RATES.format("1.0"),
        "list(torch.utils.data.DataLoader([4, 5], prefetch_factor=2))",
        "w, v = torch.symeig(rand(3, 3), True, False); w, v.abs()",
        "torch.matrix_rank(rand(2, 3, 2).detach())",
        "torch.istft(rand(3, 4, 2), 4, return_complex=False)",
    ],
}


class Scale(torch.autograd.Function):
    """An autograd function of the old style."""

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x, y):
        self.save_for_backward(x, y)
        self.offset = 1.0
        return x * y * self.factor

    def backward(self, gradient):
        x, y = self.saved_tensors
        return gradient * y * self.factor + self.offset, gradient * x


def _plain(value):
    if isinstance(value, torch.Tensor):
        numbers = value.detach().cpu().reshape(-1).tolist()
        rounded = [float(f"{x:.8g}") if isinstance(x, float) else x for x in numbers]
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": rounded}
    return [_plain(item) for item in value] if isinstance(value, (tuple, list)) else value


def _tensors(value):
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _gradients(result, inputs, differentiable):
    total = 0
    for place in differentiable:
        tensor = _tensors(result)[place]
        weights = tensor.new_tensor([math.cos(i + place) for i in range(tensor.numel())])
        total = total + (tensor * weights.view(tensor.shape)).sum()
    return _plain(torch.autograd.grad(total, inputs, allow_unused=True))


def answer(spelling, device, dtype=torch.float64, differentiable=None):
    """`differentiable` has the places of the results that the gradients are of."""
    source, inputs = random.Random(spelling), []

    def rand(*shape):
        numbers = [source.uniform(-1, 1) for _ in range(int(np.prod(shape)))]
        inputs.append(torch.tensor(numbers, dtype=dtype).view(shape).to(device).requires_grad_())
        return inputs[-1]

    def attention():
        layer = nn.MultiheadAttention(2, 1).to(device, dtype)
        for parameter in layer.parameters():
            parameter.data.copy_(rand(*parameter.shape))
        return layer

    names = dict(globals(), F=F, rand=rand, attention=attention)
    names["eye"] = lambda n: torch.eye(n, dtype=dtype).to(device)
    statements, _, expression = spelling.rpartition("; ")
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("ignore")
        exec(statements, names)
        result = eval(expression, names)
    found = {"result": _plain(result), "printed": printed.getvalue()}
    if differentiable is None:  # recording
        differentiable = [i for i, tensor in enumerate(_tensors(result)) if tensor.requires_grad]
        with contextlib.suppress(RuntimeError):  # the old torch has no derivative
            if differentiable:
                found["gradients"] = _gradients(result, inputs, differentiable)
                found["differentiable"] = differentiable
    elif differentiable:
        found["gradients"] = _gradients(result, inputs, differentiable)
        found["differentiable"] = differentiable
    return found


def recorded():
    """Each spelling, with the old torch's answer."""
    for release, spellings in SPELLINGS.items():
        answers = json.loads((ANSWERS / f"torch-{release}.json").read_text())
        assert list(answers) == spellings, f"record the answers of torch {release} again"
        yield from answers.items()


def differences(ours, theirs, tolerance, path=""):
    if isinstance(theirs, dict) and isinstance(ours, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from differences(ours[key], theirs[key], tolerance, f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(ours) == len(theirs):
        for i, pair in enumerate(zip(ours, theirs)):  # noqa: B905
            yield from differences(*pair, tolerance, f"{path}[{i}]")
    elif isinstance(theirs, float) and isinstance(ours, float):
        if not math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance):
            yield f"{path}: {ours} for {theirs}"
    elif ours != theirs:
        yield f"{path}: {ours!r} for {theirs!r}"


if __name__ == "__main__":
    release = ".".join(torch.__version__.split(".")[:2])
    rows = [f"{json.dumps(s)}: {json.dumps(answer(s, 'cpu'))}" for s in SPELLINGS[release]]
    ANSWERS.mkdir(exist_ok=True)
    (ANSWERS / f"torch-{release}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
