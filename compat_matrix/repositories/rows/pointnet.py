import json
import math
import random

from compat_matrix.repositories.made_up import write
from compat_matrix.repositories.row import Row, Step

DATA = "shapenetcore_partanno_segmentation_benchmark_v0"  # show_cls.py has no option for it
TRAIN = (
    f"python train_classification.py --dataset {DATA} --dataset_type shapenet"
    " --num_points 64 --batchSize 16 --workers 1"
)
LOSS = r"train loss: (\S+)"

ROW = Row(
    "fxia22/pointnet.pytorch",
    "bafbf401e0af19be3262e448c59313fd2be0e421",
    folder="utils",
    steps=(
        Step("train", f"{TRAIN} --nepoch 4", loss=LOSS, writes="cls/cls_model_3.pth"),
        Step("resume", f"{TRAIN} --nepoch 1 --model cls/cls_model_3.pth", loss=LOSS),
        Step(
            "infer",
            "python show_cls.py --model cls/cls_model_3.pth --num_points 64",
            expect=r"loss: (\S+) accuracy: (\S+)",
        ),
    ),
)


def make_data():
    """Rods, discs and balls, under three of ShapeNet's names."""
    chance, names = random.Random(0), []
    spreads = {"Airplane": (0.05, 1, 0.05), "Table": (1, 0.05, 1), "Cap": (1, 1, 1)}
    for number in range(96):
        kind = list(spreads)[number % 3]
        points = ([math.tanh(chance.gauss(0, 1)) * s for s in spreads[kind]] for _ in range(64))
        text = "".join(f"{x:.4f} {y:.4f} {z:.4f}\n" for x, y, z in points)
        write(f"{DATA}/{kind}/points/{number}.pts", text)
        write(f"{DATA}/{kind}/points_label/{number}.seg", "1\n" * 64)
        names.append(f"shape_data/{kind}/{number}")
    write(f"{DATA}/synsetoffset2category.txt", "".join(f"{kind} {kind}\n" for kind in spreads))
    for split, part in (("train", names[:80]), ("test", names[80:])):
        write(f"{DATA}/train_test_split/shuffled_{split}_file_list.json", json.dumps(part))
