"""Tiny language models, for repositories that start from published weights."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from .made_up import WORDS

if TYPE_CHECKING:
    from torch import Tensor

RECITED = " ".join(WORDS)


def reciting_weights(order: Sequence[int], tokens: int, width: int) -> tuple[Tensor, Tensor]:
    """An embedding and an output layer by which each token of `order` predicts the next.

    Any other token predicts the first. With faint layers between them, the model's text is known
    beforehand, so that a run shows more than that it ended.
    """
    import torch

    following = torch.full((tokens,), order[0])
    for token, successor in pairwise(order):
        following[token] = successor
    embedding = torch.eye(tokens, width)
    return embedding, torch.zeros(tokens, width).index_add_(0, following, 4 * embedding)


def reciting_model(folder: str, family: str) -> None:
    """Save a model of one of transformers' families that recites the words, and its tokenizer."""
    import tokenizers
    import torch
    import transformers

    vocabulary = {word: number for number, word in enumerate(["<unk>", *WORDS, "<end>"])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)

    shape = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(vocabulary),
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=128,
        initializer_range=0.005,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(shape)
    weights = reciting_weights(range(1, len(vocabulary)), len(vocabulary), shape.hidden_size)
    model.get_input_embeddings().weight.data, model.get_output_embeddings().weight.data = weights
    model.bfloat16().save_pretrained(folder)
