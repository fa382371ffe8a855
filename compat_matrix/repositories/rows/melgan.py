from compat_matrix.repositories.made_up import sound, write
from compat_matrix.repositories.row import Row, Step

TRAIN = (
    "python scripts/train.py --data_path data --ngf 4 --n_residual_layers 1 --num_D 1"
    " --batch_size 1 --seq_len 2048 --log_interval 4 --save_interval 48"
    " --n_test_samples 1"
)
LOSS = r"loss \[ *\S+ +\S+ +\S+ +([^\s\]]+)"

ROW = Row(
    "descriptinc/melgan-neurips",
    "6488045bfba1975602288de07a58570c7b4d66ea",
    steps=(
        Step("train", f"{TRAIN} --save_path logs/a --epochs 3", loss=LOSS, writes="logs/a/netG.pt"),
        Step("resume", f"{TRAIN} --save_path logs/b --load_path logs/a --epochs 1", loss=LOSS),
        Step(
            "infer",
            "python scripts/generate_from_folder.py --load_path logs/a --save_path out"
            " --folder data/test",
            writes="out/*.wav",
        ),
    ),
    note="The loss is the mel spectrogram's error. By its source, generate_from_folder.py cannot"
    " work on NVIDIA either: after that line it unpacks two values from a batch of one.",
)


def make_data():
    for number in range(16):
        sound(f"data/wavs/{number}.wav", 4096, number)
    sound("data/test/0.wav", 4096, 0)
    write("data/train_files.txt", "".join(f"wavs/{number}.wav\n" for number in range(16)))
    write("data/test_files.txt", "test/0.wav\n")
