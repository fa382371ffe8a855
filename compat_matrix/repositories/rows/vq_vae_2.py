from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

PRIOR = (
    "python train_pixelsnail.py codes --batch 1 --epoch 1 --lr 0.003 --channel 16 --n_res_block 1"
    " --n_res_channel 8 --n_cond_res_block 1"
)
LOSS = r"; loss: ([^;]+)"

ROW = Row(
    "rosinality/vq-vae-2-pytorch",
    "ef5f67c46f93624163776caec9e0d95063910eca",
    torchvision=True,
    steps=(
        Step(
            "train",
            "python train_vqvae.py --size 32 --epoch 8 discs",
            loss=r"; mse: ([^;]+)",
            writes="checkpoint/vqvae_008.pt",
        ),
        Step("prepare", "python extract_code.py --ckpt checkpoint/vqvae_008.pt --name codes discs"),
        Step("train", f"{PRIOR} --hier bottom", loss=LOSS, writes="checkpoint/*bottom_001.pt"),
        Step("train", f"{PRIOR} --hier top", loss=LOSS, writes="checkpoint/*top_001.pt"),
        Step("resume", f"{PRIOR} --ckpt checkpoint/pixelsnail_top_001.pt", loss=LOSS),
        Step(
            "infer",
            "python sample.py --batch 1 --vqvae vqvae_008.pt --top pixelsnail_top_001.pt"
            " --bottom pixelsnail_bottom_001.pt sample.png",
            writes="sample.png",
        ),
    ),
    note="A reserve. It trains three models; the losses shown are the top prior's.",
)


def make_data():
    for seed in range(4):
        picture(f"discs/all/{seed}.png", 64, seed)
