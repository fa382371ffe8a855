from compat_matrix.repositories.made_up import configuration, sound, write
from compat_matrix.repositories.row import Row, Step

LOSS = r"^\d+:\t(\S+)"
CHECKPOINT = "checkpoints/waveglow_15"

ROW = Row(
    "NVIDIA/waveglow",
    "8afb643df59265016af6bd255c7516309d675168",
    steps=(
        Step("train", "python train.py -c small.json", loss=LOSS, writes=CHECKPOINT),
        Step("resume", "python train.py -c resume.json", loss=LOSS, expect=r"^16:\t"),
        Step("prepare", "python mel2samp.py -f test_files.txt -o . -c small.json"),
        Step(
            "infer",
            f"python inference.py -f mel_files.txt -w {CHECKPOINT} -o . --is_fp16 -s 0.6",
            writes="*_synthesis.wav",
        ),
    ),
    note="With apex's mixed precision, as its configuration has it.",
)


def make_data():
    for number in range(4):
        sound(f"data/{number}.wav", 4096, number)
    write("train_files.txt", "".join(f"data/{number}.wav\n" for number in range(4)))
    write("test_files.txt", "data/0.wav\n")
    write("mel_files.txt", "0.wav.pt\n")
    small = {"n_flows": 4, "n_layers": 2, "n_channels": 16, "segment_length": 1024}
    small |= {"batch_size": 1, "iters_per_checkpoint": 15, "learning_rate": 0.001}
    configuration("config.json", "small.json", **small, epochs=4)
    configuration("small.json", "resume.json", epochs=5, checkpoint_path=CHECKPOINT)
