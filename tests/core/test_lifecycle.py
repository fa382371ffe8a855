import os
import sys
from unittest import mock

import pytest
import torch
import wrapt
from harness import program, run

import cudashim

SNAPSHOT = """
import copyreg, os, sys
def snapshot():
    seen = {"env": dict(os.environ), "meta_path": list(sys.meta_path), "copyreg": dict(copyreg.dispatch_table)}
    seen.update(putenv=id(os.putenv), op=id(sys.modules["torch"].ops.aten.ones.default._op))
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torch" and name not in ("torch.ops", "torch.classes"):
            seen[name] = id(type(module))
            for key, value in [*vars(module).items(), *vars(vars(module).get("m", os)).items()]:
                seen[name, key] = id(value)
                if type(value) is type or issubclass(type(value), type):
                    seen.update({(name, key, k): id(v) for k, v in vars(value).items()})
    return seen
def changed(before):
    after = snapshot()
    added = [k for k in after if len(k) == 3 and k not in before and k[:2] in before and type(k) is tuple]
    return [key for key in before if after.get(key) != before[key]] + added
"""


def plain(source, **options):
    return run(SNAPSHOT + __import__("textwrap").dedent(source), shim=False, **options)


def test_install_before_torch_imports_nothing_heavy_and_says_one_line():
    done = plain("""
        import cudashim
        cudashim.install("sim")
        cudashim.install("sim")
        cudashim.install()
        assert cudashim.is_installed() and not {"torch", "wrapt"} & set(sys.modules)
        import torch
        assert "cudashim" not in type(torch.__loader__).__module__ and torch.__spec__.loader is torch.__loader__
        assert not cudashim._core.state.backend.started
        x = torch.ones(2).cuda() * 2
        assert str(cudashim.real_device(x)) == "sim:0" and "torch._dynamo" not in sys.modules
    """)
    ours = [line for line in done.stderr.splitlines() if "building" not in line]
    assert done.stdout == "" and ours == [
        "cudashim: running CUDA code on sim, with 2 simulated devices (--devices changes that)"
    ]


def test_install_after_torch_names_stale_references(tmp_path):
    (tmp_path / "early.py").write_text(
        "from torch.cuda import is_available\nfrom torch import zeros\n"
    )
    (tmp_path / "careful.py").write_text(
        "import torch\nfrom torch import cuda, nn\nfrom torch.cuda.amp import autocast\n"
    )
    done = plain("import early, careful, cudashim; cudashim.install('cpu')", cwd=tmp_path)
    assert "early (is_available, zeros)" in done.stderr and "careful (" not in done.stderr


@pytest.mark.parametrize("backend", ["sim", "cpu"])
def test_uninstall_restores_every_object_and_the_environment(backend):
    plain(f"""
        import torch, torch._dynamo, torch.distributed.fsdp, cudashim
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        cudashim.install({backend!r}); cudashim.uninstall()  # loads the simulator, which stays
        before = snapshot()
        cudashim.install({backend!r}, native=["a"], report_file="report.json")
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        stale = torch.cuda.is_available
        assert stale() and len(changed(before)) > 200
        cudashim.uninstall()
        cudashim.uninstall()
        assert changed(before) == [], changed(before)
        assert not cudashim.is_installed() and not stale() and not torch.cuda.is_available()
    """)


def test_a_fault_at_any_step_of_install_leaves_torch_untouched():
    plain("""
        import torch, cudashim
        from cudashim._core import ledger
        cudashim.install("cpu", quiet=True); steps = ledger.mark(); cudashim.uninstall()
        before, set_attribute = snapshot(), ledger.set_attribute
        for failing in range(steps + 1):
            done = []
            def faulty(owner, name, value):
                if len(done) == failing:
                    raise KeyboardInterrupt
                # An attribute that is patched twice must return to what the first patch found.
                done.append(next((d for d in done if d[0] is owner and d[1] == name), (owner, name, vars(owner).get(name))))
                set_attribute(owner, name, value)
            ledger.set_attribute = faulty
            try:
                cudashim.install("cpu", quiet=True)
            except KeyboardInterrupt:
                assert not cudashim.is_installed() and ledger.mark() == 0
                assert all(vars(owner).get(name) is was for owner, name, was in done), failing
            else:
                break
        cudashim.uninstall()
        assert failing > 200 and changed(before) == [], changed(before)
    """)


@pytest.mark.long
@program("cpu", fresh=True)
def test_a_thousand_cycles_leave_nothing_behind():
    from cudashim._core import import_hook, ledger

    cudashim.uninstall()
    original = id(torch.ones)
    for _ in range(1000):
        cudashim.install("cpu", quiet=True)
        assert id(torch.ones) != original
        cudashim.uninstall()
    assert (
        id(torch.ones) == original and ledger.mark() == 0 and not any(import_hook._waiting.values())
    )
    assert __import__("gc").isenabled()
    assert not ledger.replaced and type(torch.version) is type(sys)


@program()
def test_other_peoples_patches_are_not_lost():
    cudashim.uninstall()
    calls, zeros, ones = [], torch.zeros, torch.ones
    torch.zeros = earlier = lambda *args, **kwargs: (
        calls.append(kwargs["device"]) or zeros(*args, **kwargs)
    )
    with pytest.warns(cudashim.CudaShimWarning, match="keep the unshimmed"):
        cudashim.install("sim", quiet=True)
    later = wrapt.wrap_function_wrapper(
        torch, "ones", lambda f, _, a, k: calls.append("later") or f(*a, **k)
    )
    assert torch.zeros(1, device="cuda").is_cuda and torch.ones(1, device="cuda").is_cuda
    assert calls == [torch.device("sim"), "later"]
    with (
        mock.patch("torch.cuda.device_count", return_value=9),
        mock.patch("torch.version.cuda", "9.0"),
    ):
        assert (torch.cuda.device_count(), torch.version.cuda) == (9, "9.0")
    assert (torch.cuda.device_count(), torch.version.cuda) == (2, "12.4")
    with mock.patch("torch.cuda.is_available", return_value="mocked"):
        cudashim.uninstall()
        assert torch.cuda.is_available() == "mocked"
    assert (
        torch.zeros is earlier
        and torch.ones is later
        and later.__wrapped__ is ones
        and not torch.cuda.is_available()
    )


@program()
def test_bad_settings_change_nothing():
    torch.ones(1).cuda()
    before = dict(os.environ)
    for options, text in [
        ({"backend": "nonesuch"}, "unknown backend 'nonesuch'. Choose from"),
        ({"backend": "cpu"}, "already running on sim.*uninstall"),
        ({"devices": 0}, "devices is 0, but must be a whole number"),
        ({"device_memory": "lots"}, "4GiB"),
        ({"capability": 8}, "major.minor"),
        ({"native": ["a b"]}, "package names"),
        ({"helpers": ["no_colon"]}, "module:function"),
        ({"report_file": "missing/report.json"}, "folder that exists"),
    ]:
        with pytest.raises(ValueError, match=text):
            cudashim.install(**options)
    assert dict(os.environ) == before and torch.ones(1).cuda().is_cuda


def test_concurrent_first_import_and_fork_in_the_middle_of_calls():
    plain("""
        import threading, cudashim
        from concurrent.futures import ThreadPoolExecutor
        def use(_):
            cudashim.install("sim")
            import torch
            return torch.ones(1).cuda().device.type
        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(use, range(6))) == {"cuda"}
        stop = threading.Event()
        def keep_calling():
            while not stop.is_set():
                use(0)
        caller = threading.Thread(target=keep_calling, daemon=True)
        caller.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                __import__("signal").alarm(30)
                os._exit(use(0) != "cuda")
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        caller.join()
    """)


@pytest.mark.parametrize("how", ["asked", "nvidia", "hidden", "rocm"])
def test_real_cuda_is_left_alone(how, tmp_path):
    """Only the machine is faked: its device files, and what torch says that it is built for."""
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / ("kfd" if how == "rocm" else "nvidia0")).touch()
    plain(f"""
        import torch, cudashim
        if {how!r} != "asked":
            cudashim._backends.cuda._ROOT = {str(tmp_path)!r}
            torch.version.{"hip" if how == "rocm" else "cuda"} = "12.8"
        if {how!r} == "hidden":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        before = snapshot()
        torch.cuda.is_available = torch.cuda.device_count = torch._C._cuda_init = None  # no question may be asked
        before.update({{k: v for k, v in snapshot().items() if k in before}})
        cudashim.install("cuda" if {how!r} == "asked" else None)
        assert changed(before) == ["env"] and cudashim.active_backend().name == "cuda", changed(before)
        cudashim.uninstall()
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        cudashim.install("cpu")
        assert torch.ones(1).cuda().tolist() == [1]
    """)


def test_an_untested_torch_and_a_moved_target_are_reported():
    done = plain("""
        import torch, cudashim
        import cudashim._device
        cudashim._device.load()  # or it would be built again, for that version
        torch.__version__ = type(torch.__version__)("3.1.0")
        del torch.nn.parallel.comm.reduce_add_coalesced
        torch.cuda.brand_new = lambda: 1
        torch.cuda.__all__.append("brand_new")
        cudashim.install("cpu")
        try:
            torch.cuda.brand_new()
        except RuntimeError as error:
            print(error)
    """)
    assert (
        done.stderr.count("outside the tested range") == 1
        and "reduce_add_coalesced has moved" in done.stderr
    )
    assert (
        "torch.cuda.brand_new is unsupported on cpu: it is newer than this cudashim" in done.stdout
    )


def test_the_public_names():
    public = "CudaShimWarning active_backend install is_installed native real_device register_backend report"
    assert (
        cudashim.__all__
        == f"{public} set_cuda_visible_devices set_visible_devices supports_dtype uninstall".split()
    )
