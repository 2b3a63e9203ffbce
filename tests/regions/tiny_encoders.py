"""Small transformers models with random weights, saved as a hub repository holds them."""

import json

import timm
import tokenizers
import torch
import transformers as hf
from safetensors.torch import save_file

from vqa_prep.regions.settings import RegionSettings

OTHER_DETECTORS = ("timm", "dinov2", "open-vocab", "siglip-alone", "detr")  # beside the R-CNNs
WORDS = "a photo of cat dog giraffe red blue color is count yes no 1 2 teddy bear object person"
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_VISION = {**_LAYERS, "hidden_size": 16, "image_size": 32, "patch_size": 8}
_TEXT = {**_LAYERS, "vocab_size": 32, "max_position_embeddings": 8}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 31}
_SQUARE = {"height": 32, "width": 32}
_CROPPED = {"size": {"shortest_edge": 40}, "crop_size": _SQUARE}


def _build(kind):
    both = {"vision_config": _VISION, "text_config": {**_TEXT, "hidden_size": 16}}
    if kind == "siglip":
        return hf.SiglipModel(hf.SiglipConfig(**both)), hf.SiglipImageProcessor(size=_SQUARE)
    if kind == "clip":
        return hf.CLIPModel(hf.CLIPConfig(**both)), hf.CLIPImageProcessor(**_CROPPED)
    if kind == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**_VISION))
        return model, hf.ViTImageProcessor(size=_SQUARE)
    if kind == "owlvit":
        config = hf.OwlViTConfig(
            vision_config=_VISION | {"image_size": 64},
            text_config={**_TEXT, "hidden_size": 12},
            projection_dim=12,
        )
        size = {"height": 64, "width": 64}
        return hf.OwlViTForObjectDetection(config), hf.OwlViTImageProcessor(size=size)
    config = hf.AutoConfig.for_model(kind, **_VISION | {"image_size": 48})  # as DINOv2's, larger
    return hf.AutoModel.from_config(config), hf.BitImageProcessor(**_CROPPED)


def save_encoder(kind, folder, **options):
    """Return the model and its image processor."""
    model, processor = _build(kind)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.named_parameters():
        tensor.data = torch.randn(tensor.shape, generator=generator) / 5
        tensor.data += "norm" in name and name.endswith("weight")
    model.eval().save_pretrained(folder, **options)
    processor.save_pretrained(folder)
    if kind in ("siglip", "owlvit"):
        tokenizer().save_pretrained(folder)
    return model, processor


def tokenizer():
    ids = {word: n for n, word in enumerate(["<pad>", "<unk>", *WORDS.split()])} | {"</s>": 31}
    ids |= {f"<{n}>": n for n in range(len(ids) - 1, 31)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 31)]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


def save_detr(folder):
    stages = {"hidden_sizes": [8, 16], "depths": [1, 1], "embedding_size": 8}
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_queries": 40}
    config = hf.DetrConfig(
        backbone_config=hf.ResNetConfig(**stages, layer_type="basic", out_features=["stage2"]),
        **{"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None},
        **{"encoder_layers": 1, "decoder_layers": 1, "num_labels": 3, **sizes},
    )
    hf.DetrForObjectDetection(config).save_pretrained(folder)
    hf.DetrImageProcessor().save_pretrained(folder)


def save_resnet(folder):
    model = timm.create_model("resnet18", zero_init_last=False)
    config = {"architecture": "resnet18", "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")


def tiny_settings(name, folder, **more):
    """Save the small models of one of OTHER_DETECTORS, and return the settings that run them."""
    torch.manual_seed(0)
    if name == "detr":
        save_detr(folder)
        more |= {"detector": "detr", "size": 64}
    elif name == "timm":
        save_resnet(folder)
        more |= {"detector": "grid", "size": 64}
    elif name == "dinov2":
        save_encoder("dinov2", folder)
        more |= {"detector": "grid"}
    else:
        save_encoder("siglip", folder)
        more |= {"detector": "open-vocab"}
    if name == "open-vocab":
        save_encoder("owlvit", folder / "boxes")
        more |= {"box_weights": str(folder / "boxes")}
    return RegionSettings(weights=str(folder), **more)
