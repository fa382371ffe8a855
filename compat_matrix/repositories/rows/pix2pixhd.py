from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

MODEL = (
    "--name small --dataroot discs --label_nc 0 --no_instance --loadSize 32 --ngf 8"
    " --n_downsample_global 2 --n_blocks_global 1"
)
TRAIN = (
    f"python train.py {MODEL} --batchSize 4 --ndf 8 --no_vgg_loss --lr 0.001 --print_freq 4"
    " --save_epoch_freq 5 --niter_decay 0 --nThreads 0"
)
LOSS = r"G_GAN_Feat: (\S+)"

ROW = Row(
    "NVIDIA/pix2pixHD",
    "14b3b3c7fff413086e3b58df52096f16b6891172",
    torchvision=True,
    steps=(
        Step("train", f"{TRAIN} --niter 10", loss=LOSS, writes="checkpoints/small/10_net_G.pth"),
        Step("resume", f"{TRAIN} --niter 11 --continue_train", loss=LOSS, expect="epoch: 11,"),
        Step(
            "infer",
            f"python test.py {MODEL} --how_many 2",
            writes="results/small/test_latest/images/*synthesized*.jpg",
        ),
    ),
    note="The loss is feature matching. The VGG loss needs a download, and is off.",
)


def make_data():
    for seed in range(16):
        for folder, kind in (("train_A", 0), ("train_B", 1), ("test_A", 0)):
            picture(f"discs/{folder}/{seed}.png", 32, seed, kind)
