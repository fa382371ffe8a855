from compat_matrix.repositories.made_up_models import RECITED, reciting_model
from compat_matrix.repositories.row import Row, Step

ROW = Row(
    "GeeeekExplorer/nano-vllm",
    "bb823b3e06983d71485a8e1f23715ebd87d98ef8",
    own_kernels=True,
    # The script has no option for the model's folder, which is under the home folder.
    steps=(Step("infer", "HOME=$PWD python example.py", expect=f"^Completion: '{RECITED} <end>'"),),
    note="It has no training. The weights are made to recite known words.",
)


def make_data():
    reciting_model("huggingface/Qwen3-0.6B", "qwen3")
