from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

# The rate rises to its full value over ten million pictures, so this one reaches only 0.006.
TRAIN = (
    "torchrun --standalone --nproc_per_node=2 train.py --outdir=run --nosubdir --data=discs.zip"
    " --cond=1 --arch=ddpmpp --cbase=8 --cres=1 --batch=100 --lr=20 --tick=1 --seed=0"
)
LOSS = {"loss": r'"Loss/loss": \{"num": \d+, "mean": ([^,]+)', "log": "run/stats.jsonl"}

ROW = Row(
    "NVlabs/edm",
    "008a4e5316c8e3bfe61a62f874bddba254295afb",
    devices=2,
    steps=(
        Step("prepare", "python dataset_tool.py --source=discs --dest=discs.zip"),
        Step("train", f"{TRAIN} --duration=0.003", writes="run/training-state-000003.pt", **LOSS),
        Step(
            "resume",
            f"{TRAIN} --duration=0.004 --resume=run/training-state-000003.pt",
            expect=r"kimg 3\.1 ",
            **LOSS,
        ),
        Step(
            "infer",
            "python generate.py --outdir=out --seeds=0-3 --network=run/network-snapshot-000004.pkl",
            writes="out/*.png",
        ),
    ),
)


def make_data():
    for seed in range(32):
        picture(f"discs/{seed % 2}/{seed}.png", 8, seed, kind=seed % 2)
