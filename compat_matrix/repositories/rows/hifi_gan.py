from compat_matrix.repositories.made_up import configuration, sound, write
from compat_matrix.repositories.row import Row, Step

TRAIN = "python train.py --config small.json --stdout_interval 1 --checkpoint_interval 7"
LOSS = r"Mel-Spec. Error : ([^,]+)"

ROW = Row(
    "jik876/hifi-gan",
    "4769534d45265d52a904b850da5a622601885777",
    steps=(
        Step("train", f"{TRAIN} --training_epochs 4", loss=LOSS, writes="cp_hifigan/g_00000007"),
        Step("resume", f"{TRAIN} --training_epochs 4", loss=LOSS, expect="Steps : 8,"),
        Step(
            "infer",
            "python inference.py --checkpoint_file cp_hifigan/g_00000007 --input_wavs_dir wavs",
            writes="generated_files/*.wav",
        ),
    ),
    note="The loss is the mel spectrogram's error.",
)


def make_data():
    for number in range(2):
        sound(f"wavs/{number}.wav", 4096, number)
        sound(f"LJSpeech-1.1/wavs/{number}.wav", 4096, number)
    write("LJSpeech-1.1/training.txt", "0|\n1|\n")
    write("LJSpeech-1.1/validation.txt", "0|\n")
    small = {"upsample_initial_channel": 32, "segment_size": 512, "batch_size": 1}
    configuration("config_v1.json", "small.json", **small, num_workers=1, learning_rate=0.001)
