import copy
import inspect
import operator
import pickle
import threading

import numpy as np
import pytest
import torch
from harness import program

import cudashim


@program()
def test_every_factory_with_a_device_parameter_lands_on_the_device():
    host = torch.ones(2)
    arguments = {
        **dict.fromkeys(
            [
                "empty",
                "ones",
                "zeros",
                "rand",
                "randn",
                "arange",
                "eye",
                "randperm",
                "scalar_tensor",
            ],
            (2,),
        ),
        **dict.fromkeys(
            [f"{n}_window" for n in ("bartlett", "blackman", "hamming", "hann", "kaiser")], (4,)
        ),
        **dict.fromkeys(
            [f"{n}_like" for n in ("empty", "ones", "zeros", "rand", "randn")], (host,)
        ),
        **dict.fromkeys(["tensor", "as_tensor", "asarray"], ([1, 2],)),
        **dict.fromkeys(["linspace", "logspace", "tril_indices", "triu_indices"], (1, 2, 3)),
        **dict.fromkeys(["full_like", "randint_like"], (host, 3)),
        "full": ((2,), 1),
        "randint": (3, (2,)),
        "normal": (0.0, 1.0, (2,)),
        "empty_strided": ((2,), (1,)),
        "sparse_coo_tensor": ([[0]], [1.0], (2,)),
        "sparse_csr_tensor": ([0, 1], [0], [1.0]),
    }
    for device in ("cuda:1", torch.device("cuda", 1), 1, np.int64(1)):
        made = {
            name: getattr(torch, name)(*args, device=device) for name, args in arguments.items()
        }
        made.update(
            {
                n: getattr(host, n)((2,), device=device)
                for n in ("new_ones", "new_zeros", "new_empty", "new_tensor")
            }
        )
        for name, tensor in made.items():
            assert cudashim.real_device(tensor) == torch.device("sim:1"), name
            assert (
                tensor.device == torch.device("cuda:1")
                and tensor.is_cuda
                and tensor.get_device() == 1
            ), name
    assert torch.sim.kernel_count(1) > 0 == torch.sim.kernel_count(0)


@program()
def test_operators_take_legacy_devices():
    x = torch.ones(2, device="cuda:1")
    aten = torch.ops.aten
    made = [
        aten.zeros([2], device=x.device),
        aten.zeros.default([2], device=x.device),
        aten._to_copy.default(torch.ones(2), device=x.device),
        aten.to.device(torch.ones(2), x.device, torch.float32),
        aten.to(torch.ones(2), x.device, torch.float32),
        torch.ops.prims.empty_strided(
            [2], [1], dtype=torch.float32, device=x.device, requires_grad=False
        ),
    ]
    assert {str(cudashim.real_device(tensor)) for tensor in made} == {"sim:1"}
    assert "Wrapper" not in type(aten.add.Tensor._op).__name__ and "add" not in vars(torch.Tensor)


@program()
def test_modules_keep_their_parameters_and_an_earlier_optimizer():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LazyLinear(1))
    weight = model[0].weight
    optimizer = torch.optim.SGD([weight], lr=1.0)
    model.to("cuda").cuda().to(0)
    before = weight.detach().clone()
    model(torch.ones(1, 2).cuda()).sum().backward()
    optimizer.step()
    assert model[0].weight is weight and not torch.equal(weight, before)
    assert cudashim.real_device(model[1].weight) == cudashim.real_device("cuda:0")


@program()
def test_transfers_copy():
    model = torch.nn.Linear(2, 2).cuda()
    snapshots = [
        {key: value.cpu() for key, value in model.state_dict().items()},
        {key: value.to("cpu") for key, value in model.state_dict().items()},
        {key: value.type(torch.FloatTensor) for key, value in model.state_dict().items()},
        model.cpu().state_dict(),
    ]
    before = model.weight.tolist()
    model.cuda().weight.data.add_(1)
    assert all(snapshot["weight"].tolist() == before for snapshot in snapshots)

    array, host, gpu = np.zeros(2, "float32"), torch.zeros(2), torch.zeros(2, device="cuda")
    for source in (array, host):
        for make in (torch.as_tensor, torch.asarray, torch.tensor):
            make(source, device="cuda").add_(1)
    for moved in (
        host.cuda(),
        host.to(gpu),
        host.to(gpu.device),
        host.type_as(gpu),
        host.type(torch.cuda.FloatTensor),
    ):
        moved.add_(1)
    computed = gpu + 0
    for moved in (computed.cpu(), gpu.cuda(1), torch.as_tensor(gpu, device="cpu"), gpu.to(host)):
        moved.add_(1)
    host.untyped_storage().cuda().fill_(1)
    assert array.tolist() == host.tolist() == gpu.tolist() == computed.tolist() == [0, 0]


@program()
def test_a_transfer_to_the_same_side_returns_its_input():
    gpu = torch.zeros(2, device="cuda")
    back = gpu.cpu()
    assert (
        gpu.cuda() is gpu
        and gpu.to(gpu.device) is gpu
        and gpu.to(0) is gpu
        and gpu.type_as(gpu) is gpu
    )
    assert (
        torch.as_tensor(gpu, device="cuda") is gpu and back.cpu() is back and back.to("cpu") is back
    )
    with torch.device("cuda"):
        inside = torch.zeros(2)
    assert inside.cuda() is inside and gpu[:1].cuda().data_ptr() == gpu.data_ptr()


@program()
def test_bad_devices_fail_as_they_do_on_cuda():
    x = torch.ones(1)
    for call, error, text in [
        (lambda: x.cuda(2), RuntimeError, "invalid device ordinal.*--devices"),
        (lambda: torch.ones(1, device="cuda:7"), RuntimeError, "invalid device ordinal"),
        (lambda: torch.cuda.set_device(2), RuntimeError, "invalid device ordinal"),
        (lambda: x.cuda("meta"), RuntimeError, "must be cuda device"),
        (lambda: x.cuda(-1), RuntimeError, "must not be negative"),
        (lambda: x.to("cuda:x"), RuntimeError, "Invalid device string"),
        (lambda: torch.ones(1, device=1.0), TypeError, "invalid combination|must be"),
        (lambda: torch.cuda.set_device("cuda"), ValueError, "specified index"),
    ]:
        with pytest.raises(error, match=text):
            call()


@program()
def test_current_device_is_per_thread_and_governs_plain_cuda():
    seen = []
    with torch.cuda.device("cuda:1"):
        x = torch.ones(1).cuda()
        thread = threading.Thread(target=lambda: seen.append(torch.ones(1, device="cuda").device))
        thread.start()
        thread.join()
        with torch.cuda.device(-1), torch.cuda.device_of(torch.ones(1)):
            assert torch.cuda.current_device() == 1
    assert (x.device.index, seen[0].index, torch.cuda.current_device()) == (1, 0, 0)
    with torch.cuda.device_of(x):
        assert torch.cuda.current_device() == torch.accelerator.current_device_index() == 1
    assert x.type(torch.cuda.HalfTensor).device == x.new(2).device == x.device


@program("sim", "npu")
def test_the_backends_own_module_takes_legacy_devices():
    x = torch.ones(4, device="cuda:1")
    module = getattr(torch, cudashim.real_device(x).type)
    assert module.memory_allocated(x.device) > 0 == module.memory_allocated("cuda:0")
    module.synchronize(device=x.device)
    with module.device(x.device):
        assert torch.cuda.current_device() == 1
    assert module.Stream(x.device).device_index == torch.Stream(x.device).device_index == 1
    assert torch.accelerator.current_stream(x.device).device == x.device


@program()
def test_storages():
    x = torch.arange(3.0, device="cuda:1")
    for storage in (
        x.untyped_storage(),
        x.storage(),
        torch.UntypedStorage(4, device=x.device),
        x.cpu().storage().cuda(1),
    ):
        assert (
            storage.is_cuda
            and storage.device == x.device
            and str(cudashim.real_device(storage)) == "sim:1"
        )
    assert torch.cuda.FloatStorage([1, 2]).tolist() == [1, 2] and torch.cuda.FloatStorage(2).is_cuda
    assert x.cpu().untyped_storage().to(device="cuda").device == torch.device("cuda:0")
    assert copy.deepcopy(x).device == x.device and not x.untyped_storage().cpu().is_cuda


@program()
def test_legacy_sparse_classes():
    values = torch.ones(1, device="cuda:1", requires_grad=True)
    matrix = torch.cuda.sparse.FloatTensor(
        torch.tensor([[0], [1]], device="cuda:1"), values, torch.Size([2, 2])
    )
    assert matrix.device == values.device and matrix.to_dense().tolist() == [[0, 1], [0, 0]]
    assert isinstance(matrix, torch.cuda.sparse.FloatTensor) and not isinstance(
        matrix, torch.cuda.FloatTensor
    )
    assert torch.cuda.sparse.LongTensor(2, 3).is_cuda


@program()
def test_legacy_classes_in_all_their_roles():
    Float = torch.cuda.FloatTensor
    assert (
        Float().numel() == 0
        and Float(torch.Size([2, 3])).shape == (2, 3)
        and Float(np.ones(2, "float32")).is_cuda
    )
    assert Float(2, device=1).device.index == 1 and Float.dtype is torch.float32 and Float.is_cuda
    assert pickle.loads(pickle.dumps(Float)) is Float and isinstance(Float(1), (int, Float))
    assert (
        torch.nn.Linear(1, 1).type(torch.cuda.HalfTensor).weight.type() == "torch.cuda.HalfTensor"
    )
    assert (
        torch.randn(3, out=Float()).is_cuda and torch.typename(Float(1)) == "torch.cuda.FloatTensor"
    )
    assert not isinstance(Float(1), torch.FloatTensor)
    with pytest.raises(TypeError):
        Float(torch.ones(1))


@program()
def test_default_tensor_type_yields_to_explicit_devices():
    host = torch.ones(2)
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    assert (
        torch.arange(2).is_cuda
        and torch.full((1,), torch.tensor(1.0)).is_cuda
        and torch.normal(0, 1, (2,)).is_cuda
    )
    assert not any(
        t.is_cuda
        for t in (torch.ones(1, device="cpu"), torch.ones_like(host), torch.as_tensor(host))
    )
    with torch.device("meta"):
        assert torch.ones(1).is_meta
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.Tensor([[1, 2]])).sum().backward()
    optimizer.step()
    assert torch.sim.kernel_count(0) > 10 and torch.nn.Parameter(torch.Tensor(2)).is_cuda
    cudashim.uninstall()
    assert (
        torch.Tensor(2).is_cpu
        and torch.ones(1).is_cpu
        and torch.UntypedStorage(1).device.type == "cpu"
    )


@program()
def test_printing_says_cuda():
    x = torch.ones(1, device="cuda:1")
    assert repr(x) == str(x) == f"{x}" == "tensor([1.], device='cuda:1')"
    assert "device='cuda:1'" in repr(torch.nn.Parameter(x))
    assert torch.nn.utils.rnn.pack_sequence([torch.ones(2)]).cuda().is_cuda


@program()
def test_wrapped_functions_pass_for_the_originals():
    wrapped = [
        torch.ones,
        torch.fft.fftfreq,
        torch.Tensor.to,
        torch.Tensor.cuda,
        torch.cuda.synchronize,
        torch.save,
    ]
    for function in wrapped:
        original = function.__wrapped__
        assert (
            function == original
            and hash(function) == hash(original)
            and function.__doc__ == original.__doc__
        )
        assert pickle.loads(pickle.dumps(function)) == function == copy.deepcopy(function)
        assert b"cudashim" not in pickle.dumps(function)
    assert str(inspect.signature(torch.cuda.synchronize)) == str(
        inspect.signature(torch.cuda.synchronize.__wrapped__)
    )
    assert pickle.loads(pickle.dumps(torch.ones(1).to))("cuda").is_cuda
    assert all(t.is_cuda for t in map(torch.Tensor.cuda, [torch.ones(1)]))
    assert operator.methodcaller("to", device="cuda")(torch.ones(1)).is_cuda
    assert isinstance(torch.Stream | None, type(int | None)) and issubclass(
        torch.cuda.Stream, torch.Stream
    )


@program("mps", "npu", flags=["--float64", "narrow"])
def test_float64_is_narrowed_on_request_with_one_warning_at_the_users_line():
    wide = torch.tensor([1.5], dtype=torch.float64)
    with pytest.warns(cudashim.CudaShimWarning, match="no float64") as caught:
        made = [
            wide.cuda(),
            wide.to("cuda"),
            wide.float().to("cuda", torch.float64),
            wide.float().cuda().double(),
            wide.float().cuda().to(float),
            wide.float().cuda().type(torch.float64),
            torch.tensor(np.array([1.5]), device="cuda"),
            torch.full((1,), 1.5, dtype=torch.float64, device="cuda"),
            torch.full_like(wide, 1.5, device="cuda"),
            torch.cuda.DoubleTensor([1.5]),
            wide.float().cuda().sum(dtype=torch.float64),
        ]
    assert [(w.filename, w.category) for w in caught] == [(__file__, cudashim.CudaShimWarning)]
    assert all(t.is_cuda and t.dtype is torch.float32 and t.item() == 1.5 for t in made)
    assert torch.nn.Linear(1, 1).double().cuda().weight.dtype is torch.float32
    assert made[0].cpu().double().dtype is made[0].to("cpu", torch.float64).dtype is torch.float64
    torch.save([wide, wide[:]], "wide.pt")
    first, second = torch.load("wide.pt", map_location="cuda")
    assert first.item() == 1.5 and first.data_ptr() == second.data_ptr()


@program("mps", flags=["--float64", "narrow"])
def test_narrowing_is_an_error_under_strict():
    cudashim.install(strict=True)
    scaler = torch.amp.GradScaler()
    weight = torch.ones(1, device="cuda", requires_grad=True)
    scaler.scale(weight.sum()).backward()
    scaler.step(torch.optim.SGD([weight], lr=1.0))
    assert weight.item() == 0
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"no float64.*strict"):
            torch.ones(1, dtype=torch.float64).cuda()


@program("sim", "npu")
def test_a_packed_sequence_goes_to_the_gpu_that_is_named_and_stays_there():
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    for moved in packed.cuda(1), packed.cuda(device="cuda:1"):
        assert moved.data.device == moved.sorted_indices.device == torch.device("cuda:1")
        assert moved.cuda() is moved
    assert packed.cuda().data.device == torch.device("cuda:0")
