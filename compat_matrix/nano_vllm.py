"""nano-vllm, with its default settings, gives transformers' greedy tokens.

cudashim run --provide triton,flash_attn compat_matrix/nano_vllm.py CHECKOUT

The model is a Qwen3 of two layers with random float16 weights. nano-vllm needs xxhash, and listens
on port 2333.
"""

import sys
import tempfile

import torch
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

WORDS, NEW_TOKENS = 512, 16
PROMPTS = [[5, 9, 100, 7], list(range(3, 300)), [44]]  # the second fills more than a cache page


def make_model(folder):
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(WORDS)}, "w1"))
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0").save_pretrained(folder)
    torch.manual_seed(0)
    config = Qwen3Config(
        vocab_size=WORDS,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=4096,
        initializer_range=0.2,
        rope_theta=1000000,
        tie_word_embeddings=False,
    )
    Qwen3ForCausalLM(config).half().save_pretrained(folder)


def main(checkout):
    sys.path.insert(0, checkout)
    from nanovllm import LLM, SamplingParams

    with tempfile.TemporaryDirectory() as folder:
        make_model(folder)
        engine = LLM(folder)
        # In float16, transformers' own rounding breaks a near tie the other way.
        reference = Qwen3ForCausalLM.from_pretrained(folder, dtype=torch.float32)
    cold = SamplingParams(temperature=1e-6, max_tokens=NEW_TOKENS, ignore_eos=True)
    for prompt, answer in zip(PROMPTS, engine.generate(PROMPTS, cold, use_tqdm=False), strict=True):
        greedy = reference.generate(torch.tensor([prompt]), max_new_tokens=NEW_TOKENS)
        assert answer["token_ids"] == greedy[0, len(prompt) :].tolist(), (prompt, answer, greedy)
    print(
        f"{len(PROMPTS) * NEW_TOKENS} tokens agree, with {len(engine.model_runner.graphs)} graphs"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
