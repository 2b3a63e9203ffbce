"""transformers' encoders as `grid` and `open-vocab`, against transformers' own outputs."""

import json
import os
import shutil
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, nms

from tests.regions.tiny import as_input, assert_same_regions, picture
from tests.regions.tiny_encoders import save_encoder, tokenizer
from vqa_prep.core.boxes import iou
from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.regions.backends import open_vocab, text_encoder
from vqa_prep.regions.backends.text_encoder import TextEncoder, load_models
from vqa_prep.regions.detectors import identify, load_detector
from vqa_prep.regions.labels import read_word_list
from vqa_prep.regions.runtime import onednn_linear
from vqa_prep.regions.settings import RegionSettings

SQUARE = picture(50, 50)


def settings_of(detector, weights, **others):
    return RegionSettings(detector=detector, weights=str(weights), device="cpu", **others)


def extract(settings, *images):
    return list(load_detector(settings).extract(map(as_input, images)))


def pixel_values(processor, pixels, **options):
    return processor(Image.fromarray(pixels), return_tensors="pt", **options)["pixel_values"]


@pytest.mark.parametrize("kind", ["dinov2", "dinov2_with_registers", "siglip", "clip", "vit"])
@torch.no_grad()
def test_grid_cells_are_transformers_own_patches(kind, tmp_path):
    model, processor = save_encoder(kind, tmp_path)
    tower = getattr(model, "vision_model", model.base_model)
    expected = tower(pixel_values(processor, SQUARE)).last_hidden_state[0]
    skipped = {"siglip": 0, "dinov2_with_registers": 5}.get(kind, 1)  # class and register tokens

    wide, junk, square = extract(settings_of("grid", tmp_path), picture(200, 3), b"junk", SQUARE)
    np.testing.assert_allclose(square.features, expected[skipped:], atol=1e-4)
    assert isinstance(junk, BadRecord)
    # A crop of 32 from 40 leaves a tenth out on each side.
    second = [50, 0, 100, 0.75] if kind in ("siglip", "vit") else [60, 0.3, 100, 0.9]
    np.testing.assert_allclose(wide.boxes[1], second, rtol=1e-5)

    size = {"size": {"height": 52, "width": 52}, "do_center_crop": False}
    larger = tower(pixel_values(processor, SQUARE, **size), interpolate_pos_encoding=True)
    (whole,) = extract(settings_of("grid", tmp_path, size=52), SQUARE)
    np.testing.assert_allclose(whole.features, larger.last_hidden_state[0, skipped:], atol=1e-4)
    np.testing.assert_allclose(whole.boxes[-1], np.array([40, 40, 48, 48]) * 50 / 52, rtol=1e-5)
    own, sized = (identify(settings_of("grid", tmp_path, size=size)) for size in (None, 448))
    assert own != sized


def test_a_checkpoint_may_be_in_parts_or_pickled_but_runs_no_code(tmp_path):
    model, _ = save_encoder("dinov2", tmp_path / "one")
    save_encoder("dinov2", tmp_path / "parts", max_shard_size="10KB")
    shutil.copytree(tmp_path / "one", tmp_path / "bin", ignore=shutil.ignore_patterns("model.*"))
    torch.save(model.state_dict(), tmp_path / "bin/pytorch_model.bin")
    one, *others = (
        extract(settings_of("grid", tmp_path / name), SQUARE)[0] for name in ("one", "parts", "bin")
    )
    for other in others:
        np.testing.assert_allclose(other.features, one.features, atol=1e-5)

    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Code()}, tmp_path / "bin/pytorch_model.bin")
    with pytest.raises(VqaPrepError, match="does not load"):
        load_detector(settings_of("grid", tmp_path / "bin"))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve tmp_path as every repository. Return the names that are asked for."""
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError

    asked = []

    def download(_, name, revision):
        asked.append(name)
        if not (tmp_path / name).exists():
            raise EntryNotFoundError(name)
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize(
    ("detector", "config", "message"),
    [
        ("grid", {"model_type": "bert"}, "type 'bert', but the grid detector takes timm, clip"),
        ("grid", {"model_type": "vit", "auto_map": {"AutoModel": "my.Vit"}}, "never run"),
        ("open-vocab", {"model_type": "dinov2"}, "takes siglip, owlvit"),
        ("open-vocab", {"model_type": "siglip2"}, "NaFlex.*google/siglip2-base-patch16-224"),
        ("open-vocab", {"pretrained_cfg": {}}, "type 'timm'"),
        ("detr", {"model_type": "dinov2"}, "takes detr"),
        ("grid", [], "holds no JSON object"),
    ],
)
def test_an_unusable_model_is_refused_from_its_config(detector, config, message, hub, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(VqaPrepError, match=message):
        identify(settings_of(detector, "some/model"))
    assert set(hub) == {"config.json"}


def test_a_repository_without_safetensors_gives_its_pickle(hub, tmp_path):
    save_encoder("clip", tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    assert identify(settings_of("grid", "some/clip"))["weights_sha256"]
    assert hub[-1] == "pytorch_model.bin"


@pytest.mark.skipif(not onednn_linear.has_onednn(), reason="needs oneDNN")
def test_a_packed_layer_that_differs_from_the_plain_one_is_not_used(monkeypatch):
    layer, x = torch.nn.Linear(8, 4), torch.randn(2, 3, 8)
    expected = layer(x)
    monkeypatch.setattr(onednn_linear, "_product", lambda x, *_: torch.ones(*x.shape[:-1], 4))
    onednn_linear.pack_linears(layer, torch.device("cpu"))
    torch.testing.assert_close(layer(x), expected)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return folder, {kind: save_encoder(kind, folder / kind) for kind in ("siglip", "owlvit")}


@torch.no_grad()
def test_a_feature_times_a_text_vector_is_each_models_own_logit(pair):
    folder, models = pair
    settings = settings_of("open-vocab", folder / "siglip", box_weights=str(folder / "owlvit"))
    _, regions = extract(settings, picture(30, 70, seed=1), SQUARE)
    vectors = TextEncoder(settings)(["cat", "teddy-bear"])
    identity = identify(settings)
    assert (identity["siglip_width"], identity["owlvit_width"]) == (17, 13)
    assert regions.boxes[0].tolist() == [0, 0, 50, 50]
    assert (np.triu(iou(regions.boxes[1:], regions.boxes[1:]), 1) <= 0.6).all()

    texts = ["a photo of a cat", "a photo of a teddy bear"]
    ids = tokenizer()(texts, padding="max_length", max_length=8, return_tensors="pt")["input_ids"]
    siglip, owl = (
        model(input_ids=ids, pixel_values=pixel_values(processor, SQUARE))
        for model, processor in models.values()
    )
    whole = regions.features[0, :17] @ vectors[:, :17].T
    np.testing.assert_allclose(whole, siglip.logits_per_image[0], atol=1e-4)
    boxes = 50 * box_convert(owl.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1).numpy()
    theirs = iou(regions.boxes[1:], boxes).argmax(1)
    np.testing.assert_allclose(regions.boxes[1:], boxes[theirs], atol=1e-3)
    logits = regions.features[1:, 17:] @ vectors[:, 17:].T
    np.testing.assert_allclose(logits, owl.logits[0, theirs], atol=1e-4)


@torch.no_grad()
def test_a_model_that_is_named_works_alone(pair):
    folder, models = pair
    (boxes,) = extract(settings_of("open-vocab", folder / "owlvit"), SQUARE)
    (cells,) = extract(settings_of("open-vocab", folder / "siglip"), SQUARE)
    assert (boxes.features.shape[1], cells.features.shape) == (13, (50, 17))
    # The first of 7x7 cells lies within the first of 4x4 patches, so it pools only that one.
    model, processor = models["siglip"]
    patches = model.vision_model(pixel_values(processor, SQUARE)).last_hidden_state
    pooled = model.vision_model.head(patches[:, :1])[0]
    expected = pooled / pooled.norm() * model.logit_scale.exp()
    np.testing.assert_allclose(cells.features[1, :-1], expected, atol=1e-4)
    with pytest.raises(UsageError, match="finds boxes itself"):
        identify(settings_of("open-vocab", folder / "owlvit", box_weights=str(folder / "owlvit")))


@given(st.integers(0, 999), st.sampled_from([3, 40, 200]))
def test_a_groups_nms_equals_torchvisions_for_each_image(seed, count):
    random = torch.Generator().manual_seed(seed)
    corners = torch.rand(3, count, 2, 2, generator=random).sort(dim=2).values
    boxes = corners.flatten(2)
    boxes[:, 1], boxes[0, 2] = boxes[:, 0], 1  # a repeat, and a box without area
    scores = torch.rand(3, count, generator=random)
    for found, *image in zip(open_vocab.best_distinct(boxes, scores), boxes, scores, strict=True):
        assert found[found >= 0].tolist() == nms(*image, 0.6)[:35].tolist()


def test_an_image_with_few_boxes_is_the_same_beside_one_with_many(pair, monkeypatch):
    monkeypatch.setattr(open_vocab, "NMS_IOU", 0.01)
    folder = pair[0]
    settings = settings_of("open-vocab", folder / "siglip", box_weights=str(folder / "owlvit"))
    images = [picture(50, 50, seed) for seed in range(4)]
    together = extract(settings, *images)
    assert len({len(regions.boxes) for regions in together}) > 1
    for found, image in zip(together, images, strict=True):
        monkeypatch.setattr(open_vocab, "BOXES", len(found.boxes) - 1)  # so nothing is padded
        assert_same_regions(found, *extract(settings, image))


def test_the_box_bias_moves_with_the_model_where_it_is_no_buffer(pair, monkeypatch):
    models = load_models(settings := settings_of("open-vocab", pair[0] / "owlvit"))
    owl = models["owlvit"].model
    owl.__dict__["box_bias"] = owl._buffers.pop("box_bias", owl.box_bias)  # as in transformers 4
    monkeypatch.setattr(open_vocab.OpenVocabDetector, "start", lambda *_: None)
    monkeypatch.setattr(open_vocab.OpenVocabDetector, "_without_autocast", nullcontext)
    open_vocab.OpenVocabDetector(models, settings, torch.device("meta"))
    assert owl.box_bias.device.type == "meta"


@pytest.mark.parametrize("detector", ["grid", "open-vocab"])
def test_a_whole_processor_saved_by_transformers_5_reads_like_its_parts(detector, tmp_path):
    _, images = save_encoder("siglip", tmp_path)
    (expected,) = extract(settings_of(detector, tmp_path), SQUARE)
    (tmp_path / "preprocessor_config.json").unlink()
    hf.SiglipProcessor(images, tokenizer()).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    before = identify(settings_of(detector, tmp_path))
    assert_same_regions(*extract(settings_of(detector, tmp_path), SQUARE), expected)
    images.image_mean = [0.1] * 3
    hf.SiglipProcessor(images, tokenizer()).save_pretrained(tmp_path)
    assert identify(settings_of(detector, tmp_path)) != before


@torch.no_grad()
def test_siglip_2_gets_its_texts_in_lower_case_and_padded_on_the_right(tmp_path):
    model, _ = save_encoder("siglip", tmp_path)
    letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *"aphotfdgDG", "▁a", "▁o", "▁of"]
    merges = [("▁", "a"), ("▁", "o"), ("▁o", "f")]
    gemma = hf.GemmaTokenizer({piece: n for n, piece in enumerate(letters)}, merges)
    gemma.save_pretrained(tmp_path)
    assert gemma.padding_side == "left" and gemma("DoG") != gemma("dog")
    with patch.object(text_encoder, "PROMPT", "{}"):  # the small model reads only 8 tokens
        (found,) = TextEncoder(settings_of("open-vocab", tmp_path))(["DoG"])
    ids = gemma("dog")["input_ids"]
    expected = model.text_model(torch.tensor([ids + [0] * (8 - len(ids))])).pooler_output[0]
    np.testing.assert_allclose(found[:-1], expected / expected.norm(), atol=1e-5)


def test_a_word_list_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffcafe\u0301\r\n\r\n  red   bus\t\r\ncafé\r\n".encode("utf-16-le"))
    assert read_word_list(str(path)) == ["café", "red bus"]
    for text, message in [("cat\ndog, cow", "line 2: 'dog, cow'"), ("\n", "has 0 names")]:
        path.write_text(text)
        with pytest.raises(VqaPrepError, match=message):
            read_word_list(str(path))
