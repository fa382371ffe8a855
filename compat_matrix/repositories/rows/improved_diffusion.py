from compat_matrix.repositories.made_up import picture
from compat_matrix.repositories.row import Row, Step

MODEL = (
    "--image_size 32 --num_channels 32 --num_res_blocks 1 --diffusion_steps 100"
    " --noise_schedule cosine"
)
TRAIN = (
    f"OPENAI_LOGDIR=out python scripts/image_train.py --data_dir discs {MODEL} --lr 1e-3"
    " --batch_size 2 --log_interval 2 --save_interval 100"
)
LOSS = r"^\| loss +\| (\S+)"

ROW = Row(
    "openai/improved-diffusion",
    "1bc7bbbdc414d83d4abf2ad8cc1446dc36c4e4d5",
    steps=(
        Step("train", f"{TRAIN} --lr_anneal_steps 16", loss=LOSS, writes="out/model000016.pt"),
        Step(
            "resume",
            f"{TRAIN} --lr_anneal_steps 20 --resume_checkpoint out/model000016.pt",
            loss=LOSS,
            expect=r"step +\| 18 ",
        ),
        Step(
            "infer",
            f"OPENAI_LOGDIR=out python scripts/image_sample.py {MODEL} --timestep_respacing 10"
            " --model_path out/model000016.pt --num_samples 2 --batch_size 2",
            writes="out/samples_*.npz",
        ),
    ),
    note="Not counted: with its packages installed, it falls back to the CPU by itself.",
)


def make_data():
    for seed in range(16):
        picture(f"discs/{seed}.png", 32, seed)
