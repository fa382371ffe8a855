from pathlib import Path

from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

TRAIN = (
    "python -m torch.distributed.launch --nproc_per_node=1 --master_port=12345 train.py"
    " --batch 4 --size 8 --n_sample 1 discs.lmdb"
)

ROW = Row(
    "rosinality/stylegan2-pytorch",
    "bef283a1c24087da704d16c30abc8e36e63efa0e",
    own_kernels=True,
    torchvision=True,
    steps=(
        Step("prepare", "python prepare_data.py --out discs.lmdb --n_worker 1 --size 8 discs"),
        Step(
            "train",
            f"{TRAIN} --iter 24 --lr 0.0001",
            loss=r"\bd: (\S+);",
            writes="checkpoint/000000.pt",
        ),
        Step(
            "resume",
            f"{TRAIN} --iter 10000 --ckpt checkpoint/009998.pt",
            expect=r"\bd: (\S+); g: (\S+);",
            writes="checkpoint/010000.pt",
        ),
        Step(
            "infer",
            "python generate.py --size 8 --sample 2 --pics 1 --ckpt checkpoint/010000.pt",
            writes="sample/000000.png",
        ),
    ),
    note="The loss is the discriminator's. It saves once in 10,000 steps, and reads the step from"
    " the file's name, so the first checkpoint is resumed through a link named for step 9,998.",
)


def make_data():
    for seed in range(16):
        picture(f"discs/0/{seed}.png", 8, seed)
    Path("checkpoint/009998.pt").symlink_to("000000.pt")
