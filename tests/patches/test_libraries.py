"""On npu the Hugging Face libraries take their own path; sim is a backend that they have never heard of."""

from pathlib import Path

import pytest
import torch
from harness import environment, free_port, program, python, run

import cudashim
from compat_matrix.suites import LIBRARIES

pytestmark = pytest.mark.skipif(
    not all(map(__import__("importlib.util").util.find_spec, (*LIBRARIES, "diffusers"))),
    reason="needs the test-libraries extra",
)


@program("sim", "npu")
def test_transformers():
    import tokenizers
    import transformers

    gpu = torch.ones(1).cuda().device
    config = transformers.GPT2Config(
        vocab_size=8, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    host_model = transformers.GPT2LMHeadModel(config).eval()
    host_model.save_pretrained("model")
    ids = torch.tensor([[1, 2]])
    expected = host_model(ids).logits
    split = {
        "transformer.wte": 0,
        "lm_head": 0,
        "transformer.wpe": "cuda:0",
        "transformer.h": "cuda:1",
        "transformer.ln_f": "cpu",
    }
    for device_map in (
        "cuda",
        "cuda:0",
        0,
        gpu,
        {"": 0},
        {"": "cuda"},
        "auto",
        "balanced",
        "sequential",
        split,
    ):
        model = transformers.AutoModelForCausalLM.from_pretrained("model", device_map=device_map)
        assert model.device == next(model.parameters()).device, device_map
        assert (
            cudashim.real_device(model.transformer.wte.weight).type == cudashim.real_device(0).type
        ), device_map
        torch.testing.assert_close(model(ids.to(model.device)).logits.cpu(), expected)

    vocabulary = tokenizers.models.WordLevel(
        {letter: n for n, letter in enumerate("abcdefgh")}, "a"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary)
    )
    for device in (0, "cuda", gpu):
        pipe = transformers.pipeline("text-generation", "model", tokenizer=tokenizer, device=device)
        assert pipe("b", max_new_tokens=2)[0]["generated_text"].startswith("b")
        assert pipe.device.type == gpu.type and pipe.model.lm_head.weight.device == gpu

    data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 64

    def train(folder, resume=None):
        arguments = transformers.TrainingArguments(
            folder, max_steps=4, save_steps=2, fp16=True, report_to="none"
        )
        model = transformers.GPT2LMHeadModel.from_pretrained("model")
        dtypes = set()
        model.lm_head.register_forward_hook(lambda module, args, out: dtypes.add(out.dtype))
        arguments._n_gpu = 1
        transformers.Trainer(model=model, args=arguments, train_dataset=data).train(resume)
        assert dtypes == {torch.float16} and arguments.device == model.device == gpu
        return model.state_dict()

    torch.testing.assert_close(train("first"), train("second", "first/checkpoint-2"))
    for path in Path("first/checkpoint-2").iterdir():
        data = path.read_bytes()
        assert b"\0npu" not in data and b"\0sim" not in data and b"cudashim" not in data, path
    with cudashim.native():
        took_its_own_path = transformers.TrainingArguments("third").device.type == "npu"
    assert took_its_own_path == (cudashim.active_backend().name == "npu")


@program("sim", "npu")
def test_accelerate():
    import accelerate

    x = torch.ones(1, 2).cuda()
    accelerator = accelerate.Accelerator(mixed_precision="fp16")
    layer = torch.nn.Sequential(torch.nn.Linear(2, 2))
    model, loader = accelerator.prepare(layer, torch.utils.data.DataLoader(torch.ones(4, 2)))
    devices = (
        accelerator.device,
        accelerator.state.device,
        accelerate.PartialState().device,
        next(iter(loader)).device,
    )
    assert {device.type for device in devices} == {
        x.device.type
    } and accelerator.scaler.is_enabled()
    assert model(x.to(accelerator.device)).device == x.device

    accelerator.save_state("state")
    draw = torch.rand(2, device="cuda")
    accelerator.load_state("state")
    assert (
        torch.equal(draw, torch.rand(2, device="cuda"))
        and b"npu" not in Path("state/random_states_0.pkl").read_bytes()
    )

    offloaded = torch.nn.Linear(2, 2)
    expected = offloaded(x.cpu())
    accelerate.cpu_offload(offloaded, torch.device("cuda:0"))
    assert (
        offloaded(x).device == x.device
        and torch.allclose(offloaded(x).cpu(), expected)
        and offloaded.weight.is_meta
    )


@program("sim", "npu")
def test_diffusers():
    import diffusers

    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [8],
    }
    unet = diffusers.UNet2DModel(sample_size=4, norm_num_groups=2, **blocks)
    pipe = diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler()).to("cuda")
    gpu = torch.ones(1, device="cuda:0").device
    assert pipe.device == unet.device == next(unet.parameters()).device == gpu
    images = [
        pipe(
            generator=torch.Generator("cuda").manual_seed(seed),
            num_inference_steps=2,
            output_type="np",
        ).images.tolist()
        for seed in (1, 1, 2)
    ]
    assert images[0] == images[1] != images[2]
    device_module = getattr(torch, cudashim.real_device(gpu).type)
    assert gpu == torch.device("cuda:0") and device_module.kernel_count() > 100


FIRST_USE = """
import transformers, accelerate, cudashim
transformers.GPT2Model(transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)).save_pretrained("model")
model = transformers.AutoModel.from_pretrained("model", device_map=0)
print(cudashim.real_device(model.wte.weight), model.device == model.wte.weight.device)
"""


@pytest.mark.parametrize(("plugin", "expected"), [(None, "sim:0"), ("npu", "npu:0")])
def test_a_library_call_may_be_the_first_cuda_use(plugin, expected):
    path = environment(plugin).get("PYTHONPATH", "")
    done = run(FIRST_USE, backend=None, PYTHONPATH=path, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    assert done.stdout == f"{expected} True\n"


LIGHTNING = """
import os, lightning, torch, cudashim
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, index):
        out = self.layer(batch)
        assert cudashim.real_device(self.device) == cudashim.real_device(batch) and out.dtype is torch.float16
        assert self.device == batch.device
        os.write(1, f"{cudashim.real_device(out)}\\n".encode())
        return out.square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
trainer = lightning.Trainer(accelerator="gpu", devices=2, precision="16-mixed", max_epochs=1, logger=False,
                            enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2))
"""


@pytest.mark.parametrize("backend", ["sim", "npu"])
def test_lightning_on_two_devices(backend, tmp_path):
    (tmp_path / "fit.py").write_text(LIGHTNING)
    env = environment(backend, MASTER_PORT=free_port())
    done = python(
        "-m",
        "cudashim.run",
        "--backend",
        backend,
        "--devices",
        "2",
        "fit.py",
        cwd=tmp_path,
        env=env,
    )
    assert sorted(done.stdout.split()) == [f"{backend}:0", f"{backend}:1"]


LAUNCHED = """
import os, accelerate, torch, cudashim
accelerator = accelerate.Accelerator()
x = torch.ones(1, device=accelerator.device)
assert x.device == accelerator.device and accelerator.reduce(x, "sum").item() == 2
os.write(1, f"{cudashim.real_device(x)}\\n".encode())
accelerator.end_training()
"""


@pytest.mark.parametrize("backend", ["sim", "npu"])
def test_accelerate_launch(backend, tmp_path):
    (tmp_path / "launched.py").write_text(LAUNCHED)
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port()} launched.py"
    runner = ["-m", "cudashim.run", "--backend", backend, "-m", "accelerate.commands.launch"]
    done = python(*runner, *options.split(), cwd=tmp_path, env=environment(backend))
    assert sorted(done.stdout.split()) == [f"{backend}:0", f"{backend}:1"]
