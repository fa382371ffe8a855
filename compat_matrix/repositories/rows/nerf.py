import json
import math

from compat_matrix.repositories.made_up import picture, write
from compat_matrix.repositories.row import Row, Step

RUN = (
    "python run_nerf.py --config configs/lego.txt --datadir data/ball --expname ball --netdepth 2"
    " --netwidth 32 --netdepth_fine 2 --netwidth_fine 32 --N_samples 8 --N_importance 8 --N_rand 64"
    " --raw_noise_std 1 --lrate 0.005 --i_print 5 --i_weights 100"
)
LOSS = r"Loss: (\S+)"

ROW = Row(
    "yenchenlin/nerf-pytorch",
    "63a5a630c9abd62b0f21c08703d0ac2ea7d4b9dd",
    torchvision=True,
    steps=(
        Step("train", RUN, loss=LOSS, until="Iter: 110 ", writes="logs/ball/000100.tar"),
        Step("resume", RUN, loss=LOSS, until="Iter: 130 ", expect="Reloading from .*000100"),
        Step("infer", f"{RUN} --render_only", writes="logs/ball/renderonly_*/*.png"),
    ),
)


def make_data():
    """A ball, from eight cameras on a circle."""
    frames = []
    for number in range(8):
        picture(f"data/ball/{number}.png", 32, seed=0, alpha=True)
        sin, cos = math.sin(number * math.pi / 4), math.cos(number * math.pi / 4)
        pose = [[-sin, 0, cos, 4 * cos], [cos, 0, sin, 4 * sin], [0, 1, 0, 0], [0, 0, 0, 1]]
        frames.append({"file_path": str(number), "transform_matrix": pose})
    for split in ("train", "val", "test"):
        cameras = {"camera_angle_x": 0.7, "frames": frames}
        write(f"data/ball/transforms_{split}.json", json.dumps(cameras))
