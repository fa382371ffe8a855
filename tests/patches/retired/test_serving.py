"""Who gets a retired interface, what it costs, and that it goes away again."""

import collections
import copy
import io
import pickle
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import program, run

import cudashim


@program("cpu")
def test_native_code_and_the_library_itself_see_todays_library():
    attempts = """
        torch.rfft; x.rfft; np.float; collections.Iterable; torch.fft(x, 1); torch.symeig(x)
        torch.stft(x[0], 2, 1); x.masked_fill(x.byte(), 0); x.t().exp().view(-1); x[keep]
        __import__('numpy.lib.arraypad'); torch.utils.data.Sampler([])
    """.replace("\n", ";").split(";")
    attempts = [text.strip() for text in attempts if text.strip()]

    keep = torch.tensor([1]).cuda()

    def working(module):
        names = dict(__name__=module, torch=torch, np=np, collections=collections, x=torch.eye(2))
        names["keep"] = keep
        for attempt in attempts:
            try:
                eval(attempt, names)
            except (AttributeError, ImportError, RuntimeError, TypeError, IndexError):
                continue
            yield attempt

    if torch.__version__ < "2.10":
        attempts.pop()
    assert list(working("torch.something")) == list(working("torch_npu.utils")) == []
    with cudashim.native():
        assert list(working("program")) == []
    cudashim.install(native=["ported"])
    assert list(working("ported.model")) == []
    assert "np.float" not in working("numpy.testing")
    assert list(working("program")) == attempts
    cudashim.install(retired=False)
    assert [attempt for attempt in working("program") if "import" not in attempt] == []


@pytest.mark.parametrize(
    ("backend", "flags"), [("cpu", ["--retired=0"]), ("cuda", [])], ids=["off", "not patched"]
)
def test_nothing_is_served_when_it_is_off(backend, flags):
    source = """
        import collections, subprocess, sys
        assert not hasattr(collections, "Iterable")
        assert subprocess.run([sys.executable, "-c", "from collections import Mapping"]).returncode
        import numpy, torch
        assert not hasattr(numpy, "float") and not hasattr(torch, "rfft") and not callable(torch.fft)
    """
    run(source, *flags, backend=backend)


@program("cpu")
def test_uninstall_takes_it_all_away():
    import torch._six
    from torch.tensor import Tensor

    class Later(Tensor):
        pass

    later, keep = torch.ones(2).as_subclass(Later), torch.tensor([0]).cuda()
    assert callable(torch.tensor) and later[keep].shape == (1,)
    cudashim.uninstall()
    for owner, name in [(torch, "_six"), (Tensor, "rfft"), (np, "Inf"), (collections, "Mapping")]:
        assert not hasattr(owner, name), name
    assert type(torch.fft) is type(sys) and not {"torch._six", "torch.tensor"} & set(sys.modules)
    x = torch.eye(2)
    for attempt in (
        lambda: x[keep],
        lambda: later[keep],
        lambda: x.t().exp().view(-1),
        lambda: torch.linspace(0, 1),
        lambda: torch.symeig(x),
        lambda: __import__("torch._six"),
    ):
        with pytest.raises((RuntimeError, TypeError, ImportError)):
            attempt()
    cudashim.install("cpu", quiet=True)
    assert x[keep].tolist() == [[1, 0]] and torch.rfft(x, 1).shape == (2, 2, 2)


@program("cpu")
def test_an_operator_that_succeeds_gains_no_frame():
    x, frames = torch.ones(4, 4), []
    mask, length = x > 0, torch.tensor([4] * 4)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    x[0] = x.view(-1)[:4]
    x += x.masked_fill(mask, 1).mul_(2).clamp_(0, 1)
    torch.masked_select(x, mask), torch._pack_padded_sequence(x, length, False)
    sys.setprofile(None)
    assert frames == []
    assert torch.tensor([x[0, 0], x[0, 1]]).tolist() == [2, 2]  # tensors are still no sequences


@program("cpu")
def test_an_error_that_is_not_an_old_spelling_stands():
    x = torch.eye(3).cuda()
    for attempt, message in [
        (lambda: x.view(4), "invalid for input of size 9"),
        (lambda: x.t().view(-1), "not compatible"),
        (lambda: x[3], "out of bounds"),
        (lambda: x.sum()[0], "0-dim"),
        (lambda: x.masked_fill(x, 0), "bool"),
        (lambda: x.masked_fill(), "invalid combination"),
        (lambda: torch.linspace("a", 1), "invalid combination"),
        (lambda: (x > 0) - (x > 0), "bool"),
    ]:
        with pytest.raises((RuntimeError, TypeError, IndexError), match=message) as caught:
            attempt()
        assert caught.value.__context__ is None or "(str, int" in str(caught.value)
    with pytest.raises(ValueError, match="target size"):
        F.binary_cross_entropy(x, x[0])
    with pytest.raises(AttributeError, match="'size'"):
        F.binary_cross_entropy(x, None)
    assert x.sum().data[0] == 3.0


@program("cpu")
def test_a_feature_test_is_right_on_either_branch():
    x = torch.randn(2, 8).cuda()
    assert hasattr(torch, "rfft") and not hasattr(torch, "rfft2")
    assert torch.equal(torch.rfft(x, 1), torch.view_as_real(torch.fft.rfft(x)))
    import torch.fft as module

    assert type(module).__name__ == "module" and pickle.loads(pickle.dumps(module)) is module
    assert "rfft" not in dir(torch) and torch.overrides.get_overridable_functions()
    spec = __import__("importlib.util").util.find_spec("torch._six")
    assert spec.name == "torch._six" and np.float is float and np.bool is np.bool_
    with pytest.warns(UserWarning, match="has_mps") as caught:  # torch's own `__getattr__`
        assert not torch.has_mps
    assert (caught[0].filename, caught[0].lineno) == (__file__, sys._getframe().f_lineno - 1)


@program("cpu")
def test_a_checkpoint_with_retired_objects_never_names_cudashim():
    from torch.nn.modules.linear import _LinearWithBias

    optimizer = torch.optim.SGD(_LinearWithBias(1, 1).parameters(), 1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=True)
    saved = [_LinearWithBias(1, 2), torch.symeig(torch.eye(2)), scheduler.state_dict(), scheduler]
    torch.save(saved, file := io.BytesIO())
    assert b"cudashim" not in file.getvalue()
    layer, result, *_ = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(layer) is type(copy.deepcopy(layer)) is _LinearWithBias
    assert result.eigenvalues.tolist() == [1, 1]


@program("cpu")
def test_the_report_has_a_row_for_each_interface_used():
    cudashim.install(report_file="report.json")
    for _ in range(2):
        torch.stft(torch.ones(8), 4), np.float
    rows = {row["call"]: row for row in cudashim.report()["calls"]}
    row = rows["torch.stft without `return_complex`"]
    assert (row["count"], row["fidelity"]) == (2, "emulated") and "torch 2.0" in row["reason"]
    assert "program.py:" in row["first_use"] and "NumPy 1.24" in rows["numpy.float"]["reason"]


@program("cpu")
def test_compiled_code_breaks_the_graph_for_old_spellings_only():
    host, x = torch.arange(16.0).view(4, 4), torch.rand(4, 4).cuda()

    def filled(x):
        y = x * 1
        y[(x > 0.5).byte()] = 0
        return y

    for old in (
        lambda x: torch.rfft(x + 1, 1) * 2,
        lambda x: x.rfft(1).fft(1) + torch.fft(x.view(8, 2), 1).sum(),
        lambda x: torch.stft(x.view(-1), 4) + 1,
        lambda x: torch.symeig(x, True)[0] + x.symeig()[0],
        lambda x: x.t().exp().view(-1) + 1,
        lambda x: x.masked_fill((x > 0.5).byte(), 0) + (1 - (x > 0.5)),
        lambda x: host[x.argmax(1)] + 1,
        lambda x: torch.nn.BCELoss()(x[:, :1], x[0]) + torch.linspace(0, 1).sum(),
        lambda x: (
            x * np.float(2) * isinstance([], collections.Iterable) + torch._six.int_classes(1)
        ),
        *[filled] * (torch.__version__ >= "2.7"),  # 2.6 traces the mask, and raises in the graph
    ):
        torch.testing.assert_close(torch.compile(old, backend="aot_eager")(x), old(x))

    attention = torch.nn.MultiheadAttention(4, 1).cuda()
    grow = torch.nn.ConvTranspose1d(4, 4, 1).cuda()

    def modern(x):
        y = attention(x, x, x, attn_mask=x > 2)[0] + torch.fft.fft(x).real + grow(x)
        y = y + torch.distributions.Bernoulli(x, validate_args=False).log_prob(x)
        y[0] += F.binary_cross_entropy(x, x) + F.margin_ranking_loss(x, x, x)
        return y.masked_fill(x > 0.5, 0).view(-1)[x.argmax(1)]

    whole = torch.compile(modern, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(whole(x), modern(x))


@program("cpu")
def test_torchscript_still_compiles_what_is_wrapped():
    x = torch.rand(2, 4)
    for layer, inputs in [
        (torch.nn.BCELoss(), (x, x)),
        (torch.nn.TripletMarginLoss(), (x, x, x)),
        (torch.nn.ConvTranspose1d(2, 2, 1), (x,)),
        (torch.nn.MultiheadAttention(4, 1), (x, x, x)),
    ]:
        torch.testing.assert_close(torch.jit.script(layer)(*inputs), layer(*inputs))


def test_start_up_imports_nothing_new():
    source = """
        import sys
        before = set(sys.modules)
        import torch
        print(sorted(m for m in before if not m.startswith("cudashim")))
        print(sorted(m for m in set(sys.modules) - before if "cudashim" not in m and m != "torch.tensor"))
    """
    run("import torch", backend="cpu")  # which builds, if nothing has yet
    on, off = (run(source, flag, backend="cpu").stdout for flag in ("--retired=1", "--retired=0"))
    assert on == off


def test_with_no_compiler_functions_are_wrapped(tmp_path):
    source = """
        import os, cudashim
        os.environ.update(CXX="no-such-compiler", CUDASHIM_CACHE_DIR=os.getcwd())
        cudashim.install("npu")  # which has no plugin here, so nothing else needs the compiler
        import torch
        x = torch.eye(4)
        assert x.t().exp().view(-1).shape == (16,) and torch.stft(x[0], 2, 1).shape == (2, 5, 2)
        assert x.masked_fill(x.byte(), 0).sum() == 0 and len(torch.linspace(0, 1)) == 100

        @torch.jit.script
        def scripted(x):
            return torch.masked_select(x, x > 0).view(2, 2)

        assert scripted(x).sum() == 4
    """
    run(source, backend=None, shim=False, cwd=tmp_path)
    assert not list(tmp_path.glob("builds/*.so"))
