import json

from compat_matrix.repositories.made_up import WORDS, sentences, write
from compat_matrix.repositories.made_up_models import RECITED, reciting_weights
from compat_matrix.repositories.row import Row, Step

WIDTH, HIDDEN, TOKENS = 48, 128, 20

ROW = Row(
    "meta-llama/llama",
    "689c7f261b9c5514636ecc3c5fefefcbb3e6eed7",
    devices=2,
    steps=(
        Step(
            "infer",
            "torchrun --nproc_per_node 2 example_text_completion.py --ckpt_dir small/"
            " --tokenizer_path tokenizer.model --max_seq_len 128 --max_batch_size 4",
            expect=f"^> {RECITED}$",
        ),
    ),
    note="It has no training. The weights, split over two devices, are made to recite known words.",
)


def make_data():
    import sentencepiece
    import torch

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(100, 0)),
        model_prefix="tokenizer",
        model_type="word",
        vocab_size=TOKENS,
        control_symbols="<even>",  # the vocabulary must split in two
    )
    pieces = sentencepiece.SentencePieceProcessor(model_file="tokenizer.model")
    order = [*pieces.encode(" ".join(WORDS)), pieces.eos_id()]
    embedding, output = reciting_weights(order, TOKENS, WIDTH)
    # Each matrix, and the axis along which the devices share it.
    matrices = {"tok_embeddings": (embedding, 1), "output": (output, 0)}
    torch.manual_seed(0)
    for name, rows, columns, axis in (
        *((f"attention.w{letter}", WIDTH, WIDTH, int(letter == "o")) for letter in "qkvo"),
        ("feed_forward.w1", HIDDEN, WIDTH, 0),
        ("feed_forward.w2", WIDTH, HIDDEN, 1),
        ("feed_forward.w3", HIDDEN, WIDTH, 0),
    ):
        matrices[f"layers.0.{name}"] = (0.02 * torch.randn(rows, columns), axis)
    shape = {"dim": WIDTH, "n_layers": 1, "n_heads": 2, "multiple_of": HIDDEN}
    write("small/params.json", json.dumps(shape))
    for rank in range(2):
        part = {f"{name}.weight": w.chunk(2, axis)[rank] for name, (w, axis) in matrices.items()}
        torch.save(part, f"small/consolidated.0{rank}.pth")
