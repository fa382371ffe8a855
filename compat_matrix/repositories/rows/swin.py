import json

from compat_matrix.repositories.made_up import picture, write
from compat_matrix.repositories.row import Row, Step

MAIN = (
    "python -m torch.distributed.launch --nproc_per_node 2 --master_port 12345 main.py"
    " --cfg small.yaml --data-path discs --batch-size 8"
)
LOSS = r"Train: .*\tloss (\S+)"

ROW = Row(
    "microsoft/Swin-Transformer",
    "f82860bfb5225915aca09c3227159ee9e1df874d",
    devices=2,
    torchvision=True,
    steps=(
        Step(
            "train",
            f"{MAIN} --opts TRAIN.EPOCHS 4",
            loss=LOSS,
            writes="output/small/default/ckpt_epoch_3.pth",
        ),
        Step("resume", f"{MAIN} --opts TRAIN.EPOCHS 5", loss=LOSS, expect=r"Train: \[4/5\]"),
        Step(
            "infer",
            f"{MAIN} --eval --resume output/small/default/ckpt_epoch_4.pth",
            expect=r"Test: .*\tLoss (\S+) .*\tAcc@1 (\S+)",
        ),
    ),
    note="Without its optional extension, as in the README's command.",
)


def make_data():
    for seed in range(80):
        split = "train" if seed < 64 else "val"
        picture(f"discs/{split}/{seed % 4}/{seed}.png", 32, seed, kind=seed % 4)
    shape = {"EMBED_DIM": 16, "DEPTHS": [2, 2], "NUM_HEADS": [1, 2], "WINDOW_SIZE": 4}
    small = {
        "MODEL": {"NAME": "small", "SWIN": shape},
        "DATA": {"IMG_SIZE": 32, "NUM_WORKERS": 1},
        "TRAIN": {"WARMUP_EPOCHS": 1, "BASE_LR": 0.5},
        "PRINT_FREQ": 1,
    }
    write("small.yaml", json.dumps(small))
