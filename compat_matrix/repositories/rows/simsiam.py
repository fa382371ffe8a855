from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

BOTH = (
    "-a resnet18 --dist-url tcp://127.0.0.1:10001 --multiprocessing-distributed --world-size 1"
    " --rank 0 --workers 0 --batch-size 4 --print-freq 1 discs"
)
TRAIN = f"python main_simsiam.py {BOTH} --fix-pred-lr --dim 16 --pred-dim 64 --lr 6.4"
LOSS = r"\tLoss (\S+)"

ROW = Row(
    "facebookresearch/simsiam",
    "a7bc1772896d0dad0806c51f0bb6f3b16d290468",
    devices=2,
    torchvision=True,
    steps=(
        Step("train", f"{TRAIN} --epochs 3", loss=LOSS, writes="checkpoint_0002.pth.tar"),
        Step(
            "resume",
            f"{TRAIN} --epochs 4 --resume checkpoint_0002.pth.tar",
            expect=r"^Epoch: \[3\].*\tLoss (\S+)",
            writes="checkpoint_0003.pth.tar",
        ),
        Step(
            "infer",
            f"python main_lincls.py {BOTH} --pretrained checkpoint_0003.pth.tar --lars --epochs 1",
            expect=r"(?s)loaded pre-trained model.*^Test:.*\tLoss (\S+).*sanity check passed",
        ),
    ),
    note="Inference is the README's linear evaluation.",
)


def make_data():
    for seed in range(20):
        split = "train" if seed < 16 else "val"
        picture(f"discs/{split}/{seed % 4}/{seed}.png", 32, seed, kind=seed % 4)
