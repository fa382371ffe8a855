import json

from compat_matrix.repositories.made_up import configuration, sentences, write
from compat_matrix.repositories.made_up_models import reciting_model
from compat_matrix.repositories.row import Row, Step

TRAIN = "torchrun --nproc_per_node 2 train.py --config"
LOSS = r"\| Loss: +(\S+)"
MODEL = "hf_model_safetensors"  # where it looks for the weights, which it then draws afresh

ROW = Row(
    "huggingface/picotron",
    "59714b1bf25541dbeb6f5a721ed15f6d0768e786",
    devices=2,
    steps=(
        Step("train", f"{TRAIN} small.json", loss=LOSS, writes="ckpt/16/*.pth"),
        Step("resume", f"{TRAIN} longer.json", loss=LOSS, expect="Step: 17 "),
    ),
    note="It has no inference.",
)


def make_data():
    reciting_model(MODEL, "llama")
    write(f"hf_model/{MODEL}/config.json", "{}")  # its sign that there is nothing to download
    lines = (json.dumps({"text": text}) + "\n" for text in sentences(500, 0))
    write("stories/train.jsonl", "".join(lines))
    small = {
        "model": {"name": MODEL, "use_fused_adam": True},
        "dataset": {"name": "stories", "num_workers": 0, "num_proc": 1},
        "dp_size": 2,
        "seq_length": 32,
        "micro_batch_size": 2,
        "learning_rate": 0.003,
        "save_frequency": 16,
        "HF_TOKEN": "unused",
    }
    template = "template/base_config.json"
    configuration(template, "small.json", **small, total_train_steps=16)
    configuration(template, "longer.json", **small, total_train_steps=20, load_path="ckpt/16")
