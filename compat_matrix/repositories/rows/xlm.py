from pathlib import Path

from compat_matrix.repositories.made_up import WORDS, sentences, write
from compat_matrix.repositories.row import Row, Step

TRAIN = (
    "python train.py --exp_name mt --exp_id 1 --dump_path dumped --data_path data --lgs en-fr"
    " --mt_steps en-fr --encoder_only false --emb_dim 32 --n_layers 1 --n_heads 2 --dropout 0.1"
    " --gelu_activation true --batch_size 16 --optimizer adam,lr=0.003 --epoch_size 640"
    " --fp16 true --amp 1"
)
LOSS = r"MT-en-fr: +(\S+)"

ROW = Row(
    "facebookresearch/XLM",
    "cd281d32612d145c6742b4d3f048f80df8669c30",
    steps=(
        Step("prepare", "python preprocess.py data/vocab data/en"),
        Step("prepare", "python preprocess.py data/vocab data/fr"),
        Step("train", f"{TRAIN} --max_epoch 1", loss=LOSS, writes="dumped/mt/1/checkpoint.pth"),
        Step("resume", f"{TRAIN} --max_epoch 1", loss=LOSS, expect="Resuming at epoch 1"),
        Step(
            "infer",
            "python translate.py --exp_name translate --src_lang en --tgt_lang fr"
            " --model_path dumped/mt/1/checkpoint.pth --output_path translated < data/input",
            writes="translated",
        ),
    ),
    note="Supervised translation, with apex's mixed precision.",
)


def make_data():
    """The second language is the first in capitals."""
    lines = sentences(160, 0)
    write("data/vocab", "".join(f"{word} 10\n{word.upper()} 10\n" for word in WORDS))
    write("data/en", "\n".join(lines))
    write("data/fr", "\n".join(lines).upper())
    write("data/input", "\n".join(sentences(4, 1)))
    for split in ("train", "valid", "test"):
        for language in ("en", "fr"):
            Path(f"data/{split}.en-fr.{language}.pth").symlink_to(f"{language}.pth")
