from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

TRAIN = (
    "python train.py --outdir=runs --cfg=stylegan2 --data=discs.zip --gpus=1 --batch=100 --gamma=1"
    " --mirror=1 --aug=noaug --cbase=32 --cmax=4 --map-depth=1 --glr=0.0001 --dlr=0.01"
    " --metrics=none --tick=1 --workers=1"
)
SNAPSHOT = "runs/00000-stylegan2-discs-gpus1-batch100-gamma1/network-snapshot-000003.pkl"
LOSS = {"loss": r'"Loss/D/loss": \{"num": \d+, "mean": ([^,]+)', "log": "runs/*/stats.jsonl"}

ROW = Row(
    "NVlabs/stylegan3",
    "c233a919a6faee6e36a316ddd4eddababad1adf9",
    own_kernels=True,
    steps=(
        Step("prepare", "python dataset_tool.py --source=discs --dest=discs.zip"),
        Step("train", f"{TRAIN} --kimg=3", writes=SNAPSHOT, **LOSS),
        Step("resume", f"{TRAIN} --kimg=1 --resume={SNAPSHOT}", **LOSS),
        Step(
            "infer",
            f"python gen_images.py --outdir=out --trunc=1 --seeds=2 --network={SNAPSHOT}",
            writes="out/seed0002.png",
        ),
    ),
    note="The README's `stylegan2` configuration, which can be made smallest. It uses two of the"
    " three extensions. The loss is the discriminator's.",
)


def make_data():
    for seed in range(32):
        picture(f"discs/{seed}.png", 8, seed)
