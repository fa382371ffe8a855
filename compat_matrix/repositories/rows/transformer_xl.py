from compat_matrix.repositories.made_up import sentences, write
from compat_matrix.repositories.row import Row, Step

DATA = "--cuda --data data --dataset enwik8 --tgt_len 16 --mem_len 16"
TRAIN = (
    f"python train.py {DATA} --n_layer 2 --d_model 32 --n_head 2 --d_head 16 --d_inner 64"
    " --dropout 0.1 --optim adam --lr 0.003 --eval_tgt_len 16 --batch_size 8 --multi_gpu"
    " --gpu0_bsz 2 --log-interval 5"
)
NEWEST = '"$(ls -d LM-TFM-enwik8/* | tail -n 1)"'
LOSS = r"\| loss +(\S+)"

ROW = Row(
    "kimiyoung/transformer-xl",
    "44781ed21dbaec88b280f74d9ae2877f52b492a5",
    folder="pytorch",
    devices=2,
    steps=(
        Step(
            "train",
            f"{TRAIN} --max_step 40 --eval-interval 40",
            loss=LOSS,
            writes="LM-TFM-enwik8/*/model.pt",
        ),
        Step(
            "resume",
            f"{TRAIN} --max_step 10 --eval-interval 10 --restart --restart_dir {NEWEST}",
            loss=LOSS,
        ),
        Step(
            "infer",
            f"python eval.py {DATA} --same_length --split test --work_dir {NEWEST}",
            expect=r"test loss +(\S+)",
        ),
    ),
    note="The commands of `run_enwik8_base.sh`.",
)


def make_data():
    for seed, (split, count) in enumerate({"train": 800, "valid": 60, "test": 60}.items()):
        write(f"data/{split}.txt", "\n".join(sentences(count, seed)))
