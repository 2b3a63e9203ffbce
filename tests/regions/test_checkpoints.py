import os
import pickle

import numpy as np
import pytest
import torch

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.backends.butd.weights import ANCHORS, HEAD, RPN, convert
from vqa_prep.regions.weights.checkpoints import read_tensors

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def airsplay(content, path, protocol=2):
    model = {
        key: np.asarray(value) if torch.is_tensor(value) else value
        for key, value in content.items()
    }
    data = pickle.dumps({"model": model, "__author__": "somebody"}, protocol)
    # NumPy 1, which wrote the published files, had another name for this module.
    path.write_bytes(data.replace(b"numpy._core", b"numpy.core") if protocol == 2 else data)


SAVERS = {
    "flat": torch.save,
    "under model": lambda content, path: torch.save({"model": content, "iteration": 5}, path),
    "legacy": lambda content, path: torch.save(content, path, _use_new_zipfile_serialization=False),
    "pickle": airsplay,
    "newer pickle": lambda content, path: airsplay(content, path, 5),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
class TestContainers:
    def test_is_known_by_its_content(self, save, tmp_path):
        save({"w": torch.tensor(VALUES)}, tmp_path / "pytorch_model.bin")
        np.testing.assert_array_equal(read_tensors(tmp_path / "pytorch_model.bin")["w"], VALUES)

    def test_runs_no_code(self, save, tmp_path):
        save({"w": MakesAFolder(tmp_path / "ran")}, tmp_path / "a.pth")
        with pytest.raises(VqaPrepError, match="cannot be read as a checkpoint"):
            read_tensors(tmp_path / "a.pth")
        assert not (tmp_path / "ran").exists()

    @pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.99])
    def test_cut_short_is_one_message(self, save, share, tmp_path):
        path = tmp_path / "a.pth"
        save({"w": torch.zeros(2000)}, path)
        os.truncate(path, int(share * path.stat().st_size))
        with pytest.raises(VqaPrepError, match="download finished"):
            read_tensors(path)


@pytest.mark.parametrize(
    "text", ["<!DOCTYPE html>\n<html>", "version https://git-lfs\n", "{}", "b"]
)
def test_a_web_page_in_place_of_a_download_is_one_message(text, tmp_path):
    (tmp_path / "a.pkl").write_text(text)
    with pytest.raises(VqaPrepError, match="cannot be read as a checkpoint"):
        read_tensors(tmp_path / "a.pkl")


@pytest.fixture(scope="module")
def hub(seeded):
    return read_tensors(seeded("hub"))


@pytest.fixture(scope="module")
def milvlg(seeded):
    return read_tensors(seeded("milvlg"))


@pytest.fixture(scope="module")
def expected(milvlg):
    return convert(dict(milvlg), "milvlg").layers


def without(state, *parts):
    return {key: value for key, value in state.items() if not any(part in key for part in parts)}


def test_hub_and_airsplay_layouts_become_the_same_network_as_milvlg(hub, expected, tmp_path):
    airsplay(hub, tmp_path / "a.pkl", protocol=4)
    for state in (dict(hub), read_tensors(tmp_path / "a.pkl")):
        torch.testing.assert_close(convert(state, "hub").layers, expected, rtol=0, atol=0)
    (tmp_path / "a.pkl").unlink()


def test_objectness_pairs_channel_a_with_12_plus_a(milvlg, expected):
    bias = milvlg[RPN + "objectness_logits.bias"]
    foreground = torch.stack([bias[3], bias[15]]).softmax(dim=0)[1]
    assert expected["rpn_output"].bias.view(12, 5)[3, 0].sigmoid() == pytest.approx(foreground)


def test_anchor_order_is_read_from_the_file_wherever_they_are_centred(hub, expected):
    order = torch.randperm(12, generator=torch.Generator().manual_seed(0))
    sizes = [(s / r**0.5, s * r**0.5) for s in (64, 128, 256, 512) for r in (0.5, 1, 2)]
    state = hub | {ANCHORS: torch.tensor([(-w, -h, w, h) for w, h in sizes])[order] / 2}
    for key in [key for key in state if "objectness" in key or "anchor_deltas" in key]:
        state[key] = state[key].unflatten(0, (12, -1))[order].flatten(0, 1)
    torch.testing.assert_close(convert(state, "x").layers["rpn_output"], expected["rpn_output"])


@pytest.mark.parametrize("change", [[0, 0, 0, 0], [0, 0, 1, 1], [-1, -1, 0, 0], [0.5] * 4])
def test_anchors_within_a_pixel_of_caffes_are_caffes(hub, change):
    found = convert(hub | {ANCHORS: hub[ANCHORS] + torch.tensor(change)}, "x").anchors
    assert found[[0, 11]].tolist() == [[8, 8, 92, 48], [8, 8, 352, 704]]


def test_absent_anchors_are_assumed_aloud(hub, milvlg, expected, caplog):
    for state in (hub, milvlg):
        caplog.clear()
        found = convert(without(state, ANCHORS), "x").layers
        torch.testing.assert_close(found["rpn_output"], expected["rpn_output"])
        assert "stores no anchors" in caplog.text


def test_airsplays_file_without_attributes_loads(hub):
    weights = convert(without(hub, "cls_embedding", "fc_attr", "attr_score"), "x").layers
    assert "classes" in weights and "attributes" not in weights


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("backbone.res4.22.conv3.weight", None, "res4.22.conv3.weight is missing"),
        (HEAD + "fc_attr.bias", None, "fc_attr.bias is missing"),
        ("backbone.res4.35.conv1.weight", torch.zeros(1), "is unknown.*R152"),
        (HEAD + "cls_score.bias", torch.zeros(81), r"has shape \(81,\), not \(1601,\)"),
        (HEAD + "cls_score.bias", torch.full((1601,), torch.nan), "NaN"),
        (ANCHORS, torch.tensor([[-2.0, -2, 2, 2]] * 12), "its anchors are not"),
    ],
)
def test_loading_is_strict(hub, key, value, message):
    with pytest.raises(VqaPrepError, match=message):
        convert(without(hub, key) if value is None else hub | {key: value}, "x")
