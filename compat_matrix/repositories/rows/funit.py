from pathlib import Path

from compat_matrix.repositories.made_up import picture, write
from compat_matrix.repositories.row import Row, Step

CHECKPOINT = "outputs/small/checkpoints/gen_00000024.pt"
LOSS = {"loss": r"^loss_gen_recon_x (\S+)", "log": "logs/small/*tfevents*"}

ROW = Row(
    "NVlabs/FUNIT",
    "198f430b6ef1abe940251b30f51d5cc68a476787",
    devices=2,
    torchvision=True,
    steps=(
        Step("train", "python train.py --config small.yaml --multigpus", writes=CHECKPOINT, **LOSS),
        Step(
            "resume",
            "python train.py --config longer/small.yaml --multigpus --resume",
            expect="Iteration: 00000025",
            **LOSS,
        ),
        Step(
            "infer",
            f"python test_k_shot.py --config small.yaml --ckpt {CHECKPOINT} --input data/0/0.png"
            " --class_image_folder data/1 --output output.jpg",
            writes="output.jpg",
        ),
    ),
    note="The loss is the reconstruction's.",
)


def make_data():
    import yaml

    names = [f"{kind}/{number}.png" for kind in range(2) for number in range(8)]
    for seed, name in enumerate(names):
        picture(f"data/{name}", 32, seed, kind=int(name[0]))
    write("list.txt", "\n".join(names))
    small = yaml.safe_load(Path("configs/funit_animals.yaml").read_text())
    small["gen"].update(nf=4, n_res_blks=1, nf_mlp=16, latent_dim=8, n_downs_content=2)
    small["dis"].update(nf=4, n_res_blks=4, num_classes=2)
    small.update(batch_size=4, num_workers=0, lr_gen=0.001, r_w=10, snapshot_save_iter=24)
    small.update(new_size=32, crop_image_height=32, crop_image_width=32)
    for split in ("train", "test"):
        small.update({f"data_folder_{split}": "data", f"data_list_{split}": "list.txt"})
    write("small.yaml", yaml.dump({**small, "max_iter": 24}))
    write("longer/small.yaml", yaml.dump({**small, "max_iter": 32}))
