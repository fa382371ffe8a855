import json
from pathlib import Path

from compat_matrix.repositories.made_up import write
from compat_matrix.repositories.row import Row, Step

MAIN = (
    "bash configs/r50_deformable_detr.sh --enc_layers 1 --dec_layers 1 --hidden_dim 32 --nheads 2"
    " --dim_feedforward 32 --num_queries 10 --batch_size 1 --num_workers 0 --lr 0.003"
    " --lr_backbone 0"
)
CHECKPOINT = "exps/r50_deformable_detr/checkpoint.pth"
LOSS = {"loss": r'"train_loss": ([^,]+)', "log": "exps/*/log.txt"}

ROW = Row(
    "fundamentalvision/Deformable-DETR",
    "11169a60c33333af00a4849f1808023eba96a931",
    own_kernels=True,
    torchvision=True,
    steps=(
        Step("train", f"{MAIN} --epochs 4", writes=CHECKPOINT, **LOSS),
        Step("resume", f"{MAIN} --epochs 5 --resume {CHECKPOINT}", expect=r"Epoch: \[4\]", **LOSS),
        Step(
            "infer",
            f"{MAIN} --resume {CHECKPOINT} --eval",
            expect=r"(?s)Averaged stats: .*? loss: (\S+).*?Average Precision .*? \] = (\S+)",
        ),
    ),
    note="The backbone is frozen, with random weights in place of the published ones.",
)


def make_data():
    """Long pictures, which its transforms leave smallest, each with a bar along it."""
    import torch
    import torchvision
    from PIL import Image

    for split, count in (("train2017", 3), ("val2017", 1)):
        images, boxes = [], []
        Path("data/coco", split).mkdir(parents=True)
        for number in range(count):
            image, top = Image.new("RGB", (320, 20), "navy"), 4 + number
            image.paste("gold", (0, top, 320, top + 10))
            image.save(f"data/coco/{split}/{number}.png")
            images.append({"id": number, "file_name": f"{number}.png", "width": 320, "height": 20})
            box = {"bbox": [0, top, 320, 10], "area": 3200, "iscrowd": 0, "category_id": 1}
            boxes.append({"id": number + 1, "image_id": number, **box})
        kinds = [{"id": 1, "name": "bar"}]
        labels = {"info": {}, "images": images, "annotations": boxes, "categories": kinds}
        write(f"data/coco/annotations/instances_{split}.json", json.dumps(labels))
    torch.manual_seed(0)
    name = Path(torchvision.models.ResNet50_Weights.IMAGENET1K_V1.url).name
    backbone = Path(torch.hub.get_dir(), "checkpoints", name)
    backbone.parent.mkdir(parents=True, exist_ok=True)
    torch.save(torchvision.models.resnet50(zero_init_residual=True).state_dict(), backbone)
