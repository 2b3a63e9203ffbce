"""Check that a transformers model can be used, and find its files. Nothing here imports torch.

A model's config is checked before any other file of it is downloaded.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import fingerprint, sha256
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.specs import BOX_WEIGHTS, OPEN_VOCAB
from vqa_prep.regions.weights.model_files import model_file, read_json_object

# The class that runs a model's image encoder, by its config's model_type. Each of them gives one
# token for each patch.
IMAGE_TOWERS = {
    "clip": "CLIPVisionModel",
    "clip_vision_model": "CLIPVisionModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
    "vit": "ViTModel",
}
# The models of open-vocab, in the order of their parts of a feature.
IMAGE_AND_TEXT = {"siglip": "SiglipModel", "owlvit": "OwlViTForObjectDetection"}
CHECKPOINTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


def is_timm(source: str) -> bool:
    """Tell whether a model is one of timm's, by its config.json."""
    return "pretrained_cfg" in _config(source)


def require_type(source: str, known: Collection[str], user: str, example: str | None) -> str:
    """Return the model's type, or raise if it is not one of `known`.

    The message names `user` as what needs the model, and suggests `example`.
    """
    config = _config(source)
    kind = "timm" if "pretrained_cfg" in config else str(config.get("model_type"))
    own_code = config.get("auto_map")
    if isinstance(own_code, dict) and any(key.startswith("AutoModel") for key in own_code):
        raise UsageError(
            f"{source} needs code from its own repository, which is never run. "
            f"Name a model that transformers itself implements, such as {example}."
        )
    if kind.startswith("siglip2") and "siglip" in known:
        raise UsageError(
            f"{source} is a NaFlex SigLIP 2, whose patches vary with the image's shape. Name one "
            "of a fixed size, such as google/siglip2-base-patch16-224."
        )
    if kind not in known:
        raise UsageError(
            f"{source} is a model of type {kind[:40]!r}, but {user} takes {', '.join(known)}. "
            f"Name one of those, such as {example}."
        )
    return kind


def tower_type(source: str) -> str:
    """Return the type of a model that the grid detector can use, or raise."""
    return require_type(
        source, ["timm", *IMAGE_TOWERS], "the grid detector", "facebook/dinov2-small"
    )


def encoder_files(source: str) -> list[Path]:
    """Return an image encoder's files, the checkpoint last."""
    tower_type(source)
    return _image_files(source)


def box_source(settings: RegionSettings) -> str | None:
    """Return the OWL-ViT model that open-vocab pairs with `weights`, or None.

    A model that is named as `weights` works alone, unless `box_weights` is given too.
    """
    is_default = settings.detector == OPEN_VOCAB and not settings.weights
    return settings.box_weights or (BOX_WEIGHTS if is_default else None)


def open_vocab_models(settings: RegionSettings) -> dict[str, list[Path]]:
    """Return the files of each of open-vocab's models, by model type, downloading any missing."""
    user, default = f"the {OPEN_VOCAB} detector", settings.spec.weights
    first = settings.weights or str(default)
    sources = {require_type(first, IMAGE_AND_TEXT, user, default): first}
    if second := box_source(settings):
        if "owlvit" in sources:
            raise UsageError(f"{first} finds boxes itself. Leave regions.box_weights out.")
        sources[require_type(second, ["owlvit"], "regions.box_weights", BOX_WEIGHTS)] = second
    return {kind: [*_tokenizer_files(kind, s), *_image_files(s)] for kind, s in sources.items()}


def identify_models(settings: RegionSettings) -> dict[str, Any]:
    """Return the hashes of open-vocab's models, and the width of each one's part of a feature."""
    models = open_vocab_models(settings)
    identity: dict[str, Any] = {}
    for kind, files in models.items():
        config = read_json_object(files[0].with_name("config.json"))
        tower, default = ("vision_config", 768) if kind == "siglip" else ("text_config", 512)
        try:
            identity[f"{kind}_width"] = config.get(tower, {}).get("hidden_size", default) + 1
        except (AttributeError, TypeError):
            raise VqaPrepError(f"{files[0].parent}: its {tower} is damaged.") from None
        identity[f"{kind}_sha256"] = sha256(files[-1])
    others = [sha256(path) for files in models.values() for path in files[:-1]]
    return identity | {"config": fingerprint(others)}


def _config(source: str) -> dict[str, Any]:
    return read_json_object(model_file(source, "config.json"))


def _image_files(source: str) -> list[Path]:
    """Return a model's config, its image processor's config, and then its checkpoint's files."""
    # transformers 5 saves a whole processor as processor_config.json.
    processor = model_file(source, "preprocessor_config.json", "processor_config.json")
    files = [model_file(source, "config.json"), processor]
    files.append(model_file(source, *CHECKPOINTS))
    if files[-1].suffix == ".json":  # a large model lies in several files
        parts = read_json_object(files[-1]).get("weight_map")
        if not isinstance(parts, dict) or any(Path(str(p)).name != p for p in parts.values()):
            raise VqaPrepError(f"{files[-1]} does not list files beside it. Fetch the model again.")
        files += [model_file(source, name) for name in sorted(set(parts.values()))]
    return files


def _tokenizer_files(kind: str, source: str) -> list[Path]:
    files = [model_file(source, "tokenizer_config.json")]
    names = ["spiece.model" if kind == "siglip" else "vocab.json", "tokenizer.json"]
    # SigLIP 2 has only tokenizer.json. Do not ask for the other file, since a mirror of the hub may
    # report a missing file as an outage.
    is_gemma = str(read_json_object(files[0]).get("tokenizer_class")).startswith("Gemma")
    files.append(model_file(source, *names[is_gemma:]))
    return [*files, model_file(source, "merges.txt")] if files[-1].name == "vocab.json" else files
