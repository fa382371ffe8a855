import struct

from compat_matrix.repositories.made_up import WORDS, sentences, write
from compat_matrix.repositories.row import Row, Step

CONTEXT, PRIME = 16, 101  # it wants a prime of the form 3n + 2, just under the number of samples
BOTH = (
    "python train.py --proj_dir out --my_testing x070 --data_file words --data_type binidx"
    f" --vocab_size {len(WORDS)} --ctx_len {CONTEXT} --magic_prime {PRIME}"
    " --n_layer 2 --n_embd 64 --head_size 64 --micro_bsz 2 --num_nodes 1 --devices 1"
    " --precision bf16 --strategy deepspeed_stage_2 --grad_cp 1 --my_exit_tokens 1498226207"
)
TRAIN = (
    f"{BOTH} --train_stage 3 --load_model 0 --accelerator gpu --kernel @rwkv3 --lr_init 3e-3"
    " --warmup_steps 2 --weight_decay 0.001 --epoch_save 1 --limit_train_batches 4 --ds_bucket_mb 1"
)
LOSS = {"loss": r"^\d+ (\S+) \S+ \S+ \d{4}-", "log": "out/train_log.txt"}

ROW = Row(
    "BlinkDL/RWKV-LM",
    "524481d5099b38d9bc8ef1e89209161b86c8011b",
    folder="RWKV-v7/train_temp",
    own_kernels=True,
    steps=(
        Step(
            "prepare",
            f"{BOTH} --train_stage 1 --accelerator cpu --kernel @rwkv3",
            writes="out/rwkv-init.pth",
        ),
        Step("train", f"{TRAIN} --max_steps 16", writes="out/rwkv-3.pth", **LOSS),
        Step("resume", f"{TRAIN} --max_steps 4", writes="out/rwkv-4.pth", **LOSS),
    ),
    note="RWKV-7, by the commands in its two demo scripts, without wandb. Its inference scripts"
    " have a model's path and shape in their source, so that step is skipped.",
)


def make_data():
    """One document of 16-bit tokens, in Megatron's indexed format."""
    words = " ".join(sentences(400, 0)).split()[: CONTEXT * (PRIME + 1)]
    write("words.bin", struct.pack(f"<{len(words)}H", *map(WORDS.index, words)))
    write("words.idx", b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 8, 1, 2, len(words), 0, 0, 1))
