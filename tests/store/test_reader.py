import json
import pickle
import shutil

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_prep
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.store.batching import Collate, ShardSampler, collate


def test_each_item_has_its_own_regions(adaptive):
    examples = vqa_prep.load(adaptive, "train")
    assert len(examples) == 40
    for i, item in enumerate(examples):
        assert item["features"].tolist() == [[i] * 3] * (i % 4)
        assert item["boxes"].tolist() == [[i] * 4] * (i % 4)
        assert item["image_size"].tolist() == [100 + i, 50]
        assert item["token_ids"].tolist() == [i, 0]
    assert examples[-1]["question_id"] == 39
    with pytest.raises(IndexError):
        examples[40]


def test_collate_pads_and_masks(adaptive):
    examples = vqa_prep.load(adaptive, "train")
    batch = Collate(answer_count=3)([examples[i] for i in (5, 3, 4)])
    assert batch["region_mask"].tolist() == [[True, False, False], [True] * 3, [False] * 3]
    assert batch["features"][:, :, 0].tolist() == [[5, 0, 0], [3, 3, 3], [0, 0, 0]]
    assert batch["targets"].tolist() == [[0, 1, 0.5], [0, 0, 0], [0, 1, 0]]
    assert batch["question_id"] == [5, 3, 4]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(adaptive, method):
    from torch.utils.data import DataLoader

    examples = vqa_prep.load(adaptive, "train")
    examples[3]  # the parent has a file open when the workers start
    sampler = ShardSampler(examples)
    loader = DataLoader(
        examples, 4, sampler=sampler, collate_fn=collate, num_workers=2,
        multiprocessing_context=method,
    )  # fmt: skip
    sums = {
        i: float(features.sum())
        for batch in loader
        for i, features in zip(batch["question_id"], batch["features"], strict=True)
    }
    assert sums == {i: 3 * i * (i % 4) for i in range(40)}


def test_a_pickled_dataset_outlives_the_original(adaptive):
    pickled = pickle.dumps(vqa_prep.load(adaptive, "train"))
    assert pickle.loads(pickled)[7]["features"][0, 0] == 7


@given(st.integers(1, 7), st.integers(0, 5), st.integers(0, 45))
def test_ranks_cover_the_split_equally_and_resume(adaptive, world_size, epoch, start):
    examples, shares = vqa_prep.load(adaptive, "train"), []
    for rank in range(world_size):
        sampler = ShardSampler(examples, rank=rank, world_size=world_size, window=2)
        sampler.set_epoch(epoch)
        shares.append(list(sampler))
        sampler.set_epoch(epoch, start)
        assert list(sampler) == shares[-1][start:]
        assert len(sampler) == len(shares[-1][start:])
    assert {len(share) for share in shares} == {-(-40 // world_size)}
    assert {row for share in shares for row in share} == set(range(40))


def test_the_sampler_shuffles_by_shard(adaptive):
    sampler = ShardSampler(vqa_prep.load(adaptive, "train"), window=1)
    first = list(sampler)
    assert all(len({row // 8 for row in first[n : n + 8]}) == 1 for n in range(0, 40, 8))
    assert first[:8] != sorted(first[:8])
    sampler.set_epoch(1)
    assert [row // 8 for row in sampler] != [row // 8 for row in first]


@pytest.fixture
def copy(adaptive, tmp_path):
    return shutil.copytree(adaptive, tmp_path / "copy")


def test_a_cut_file_is_an_error_and_never_zeros(copy):
    examples = vqa_prep.load(copy, "train")
    examples[1]
    (copy / "regions/0.h5").write_bytes(b"")
    for fresh in (examples, vqa_prep.load(copy, "train")):
        with pytest.raises(VqaPrepError, match=r"0\.h5 is gone, or is not the file"):
            fresh[3]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(format=2), "Upgrade"),
        (lambda manifest: manifest.pop("files"), "damaged"),
        (lambda manifest: manifest["files"][0].update(path="../thesis.tex"), "thesis"),
        (lambda manifest: manifest["splits"].update(val=manifest["splits"].pop("train")), "val"),
    ],
)
def test_a_manifest_that_does_not_fit(copy, edit, message):
    manifest = json.loads((copy / "manifest.json").read_text())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(VqaPrepError, match=message):
        vqa_prep.load(copy, "train")


def test_a_fetched_batch_equals_its_items(adaptive, monkeypatch):
    monkeypatch.setattr("vqa_prep.store.reader._BATCH_ROWS", 2)
    examples, rows, collate = vqa_prep.load(adaptive, "train"), [5, 0, -1, 3, 0], Collate(7)
    expected = collate([examples[row] for row in rows])
    looked_at = examples.__getitems__(rows[::-1])
    looked_at.reverse()  # as a collate function of one's own may
    assert type(looked_at) is list and examples.__getitems__([]) == []
    for fetched in (examples.__getitems__(rows), looked_at, pickle.loads(pickle.dumps(looked_at))):
        batch = collate(fetched)
        assert batch.keys() == expected.keys()
        for key, values in expected.items():
            assert (
                np.array_equal(batch[key], values)
                if hasattr(values, "shape")
                else batch[key] == values
            )
    assert collate([{"boxes": examples[0]["boxes"]}]).keys() == {"boxes"}
    with pytest.raises(IndexError):
        examples.__getitems__([0, len(examples)])


def test_features_are_read_straight_into_the_batch_unless_the_items_were_changed(adaptive):
    items = vqa_prep.load(adaptive, "train").__getitems__([2, 6, 10])  # two regions each
    features = collate(items)["features"].numpy()
    assert features[:, 0, 0].tolist() == [2, 6, 10]
    assert np.shares_memory(features, items[0]["features"])
    assert collate(items[::-1])["features"][:, 0, 0].tolist() == [10, 6, 2]
    items[1]["features"][1] = -1
    items[1]["features"] = items[1]["features"][::-1]
    assert collate(items)["features"][1, :, 0].tolist() == [-1, 6]


def test_a_remote_image_costs_one_request(adaptive, monkeypatch):
    store = fsspec.filesystem("memory")
    store.put(str(adaptive), "/one-request", recursive=True)
    remote, local = (vqa_prep.load(place, "train") for place in ("memory://one-request", adaptive))
    rows = list(range(len(local)))
    Collate()(remote.__getitems__(rows))  # fetches each file's boxes
    calls, real = [], type(store).cat_ranges
    monkeypatch.setattr(type(store), "cat_ranges", lambda *a: calls.append(len(a[1])) or real(*a))
    batch, expected = (Collate()(each.__getitems__(rows)) for each in (remote, local))
    images = {(row["region_file"], row["region_row"]) for row in local if len(row["features"])}
    assert calls == [len(images)]
    assert all(np.array_equal(batch[key], expected[key]) for key in ("features", "boxes"))
