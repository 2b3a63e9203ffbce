"""A random vision-language model of SmolVLM's design, small enough to train in a test."""

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForImageTextToText,
    Idefics3Config,
    Idefics3ImageProcessor,
    Idefics3Processor,
    PreTrainedTokenizerFast,
    set_seed,
)

SPECIAL = ["<pad>", "<unk>", "<end_of_utterance>", "<image>", "<fake_token_around_image>"]
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} : {% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<end_of_utterance>"
    "{% endfor %}{% if add_generation_prompt %}assistant :{% endif %}"
)


def save_model(folder, words):
    """Save the model with its processor. Each of `words` is one token, and a picture is four."""
    tokens = [*SPECIAL, "<global-img>", "user", "assistant", ":", *words]
    backend = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.add_special_tokens([*SPECIAL, "<global-img>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>", eos_token=SPECIAL[2]
    )
    side = {"longest_edge": 32}
    pictures = Idefics3ImageProcessor(size=side, max_image_size=side, do_image_splitting=False)
    processor = Idefics3Processor(pictures, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    layers["num_attention_heads"] = 2
    ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": 2}
    config = Idefics3Config(
        vision_config={**layers, "image_size": 32, "patch_size": 8},
        text_config={**layers, **ids, "model_type": "llama", "vocab_size": len(tokenizer)},
        image_token_id=SPECIAL.index("<image>"),
        pad_token_id=0,
        scale_factor=2,
    )
    set_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
