import html
import io
import json
import re
import shutil
from collections import Counter

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.interop.builders import edit_manifest, make_folder, stored
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.report import limits
from vqa_prep.report.charts import histogram
from vqa_prep.report.page import write_report
from vqa_prep.report.trees import draw_tree
from vqa_prep.store.folder import Folder

IMAGES = [stored(i, f"{i}.jpg", i, count=10 + i, width=4, labels=True) for i in range(4)]


def text_of(written):
    body = written.path.read_text().partition("<body>")[2].rpartition("<script>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def titles(written):
    return [finding.title for finding in written.findings]


def row(number, image, tokens=3, labels=(0,)):
    words = ["w"] * tokens
    return {
        **{"question_id": number, "image": image, "question": f"{number} {words}", "tokens": words},
        **{"token_ids": [2] * 4, "answers": ["a"], "labels": labels, "scores": [1.0] * len(labels)},
    }


def folder_of(tmp_path, train, val=(), images=IMAGES):
    splits = {"train": train} | ({"val": val} if val else {})
    return make_folder(tmp_path / "f", images, splits, ["a", "b"], ["<pad>", "<unk>", "w"])


def test_figures_worked_by_hand(tmp_path):
    train = [row(0, 0, 2), row(1, 0, 3, [1]), row(2, 1, 3), row(3, 1, 6, [1]), row(4, 1, 3, [])]
    written = write_report(folder_of(tmp_path, train, [row(0, 2, 1), row(1, 3, 3, [1])]))
    text = text_of(written)
    assert written.path == tmp_path / "f/report.html" and titles(written) == []
    assert "The median is 3 tokens. 14.3% of the questions are truncated at 4" in text
    assert "train coverage 80.0% best accuracy 80.0% val coverage 100.0%" in text
    assert "a 42.9% b 42.9%" in text and "From 10 to 13" in text and "fire hydrant" in text
    assert 'title="3 tokens: 4 questions"' in written.path.read_text()


def test_findings(tmp_path):
    images = [*IMAGES[:3], stored(3, "3.jpg", 3, count=2, width=4, labels=True)]
    images[3].regions.features[:] = 0
    images[3].regions.boxes[0, 3] = images[3].regions.width
    train = [row(0, 0), row(1, 1, labels=[]), row(2, 3, labels=[])]
    folder = folder_of(tmp_path, train, [row(0, 1), row(1, 2, labels=[1])], images)

    def change(manifest):
        manifest["splits"]["val"]["tokens"] = {"tokens": 10, "unknown": 2, "truncated": 1}
        manifest["stages"]["tokens"] |= {"glove_coverage": 0.75, "glove_found": 0}

    edit_manifest(folder, change)
    assert titles(write_report(folder)) == [
        "Images are shared between train and val: 1 of 2 in val",
        "Most targets in train are empty: 67%",
        "1 of 4 sampled images have features that are all zero",
        "1 of 4 sampled images have boxes outside the image",
        "25% of the text has no GloVe vector",
        "Many words in val are unknown: 20%",
        "Many questions in val are truncated: 50%",
    ]


def test_a_renamed_copy_counts_as_shared_and_the_missing_image_is_listed(prepared, tmp_path):
    written = write_report(prepared, tmp_path)
    assert "Images are shared between train and val: 1 of 2 in val" in titles(written)
    assert "there is no image <i>gone</i>.png" in text_of(written)


def test_photographs_that_are_gone_moved_or_changed(prepared, tmp_path, request):
    folder = shutil.copytree(prepared, tmp_path / "out", ignore=shutil.ignore_patterns(".work"))
    photos = (prepared.parent / "photos").rename(prepared.parent / "away")
    request.addfinalizer(lambda: photos.rename(prepared.parent / "photos"))
    page = write_report(folder).path.read_text()
    assert "not reachable" in page and "data:image" not in page and page.count('"blank"') == 16
    moved = shutil.copytree(photos, tmp_path / "moved")
    shutil.copy(moved / "b.png", moved / "c.png")
    page = write_report(folder, images=moved).path.read_text()
    assert '"blank"' not in page and page.count("has changed since the folder was prepared") == 1
    with pytest.raises(VqaPrepError, match="does not exist"):
        write_report(folder, images=tmp_path / "typo")


def test_imported_regions_find_their_photographs_by_id(tmp_path):
    folder = make_folder(tmp_path / "f", [stored(42, "42", 0, width=4)])
    Image.new("RGB", (500, 300)).save(tmp_path / "COCO_val2014_000000000042.jpg")
    assert "drawn on a blank" in text_of(write_report(folder))
    assert "data:image/jpeg" in write_report(folder, images=tmp_path).path.read_text()


def test_a_folder_with_one_text_stage_at_a_url(tmp_path, monkeypatch):
    rows = [{"question_id": 1, "question": "Why?", "layout": "not a layout(", "query": "why"}]
    folder = make_folder(tmp_path / "f", splits={"train": rows})
    fsspec.filesystem("memory").put(str(folder), "/reported", recursive=True)
    monkeypatch.chdir(tmp_path)
    written = write_report(Folder("memory://reported"))
    assert written.path == tmp_path / "report.html" and "Why? not a layout(" in text_of(written)


def test_only_a_report_is_replaced(tmp_path):
    folder = folder_of(tmp_path, [row(0, 0)])
    assert write_report(folder).bytes == write_report(folder).bytes
    with pytest.raises(VqaPrepError, match="is not a page of `report`"):
        write_report(folder, folder / "manifest.json")
    assert json.loads((folder / "manifest.json").read_text())["format"] == 1


def test_the_size_is_bounded_whatever_the_folder_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SCANNED_ROWS", 50)
    monkeypatch.setattr(limits, "PHOTO_BYTES", 40_000)
    noise = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (600, 800, 3), np.uint8)).save(
        noise, "JPEG"
    )
    images = [stored(i, f"{i}.jpg", i, count=3000, width=1, labels=True) for i in range(4)]
    for image in images:
        (tmp_path / image.name).write_bytes(noise.getvalue())
    folder = folder_of(tmp_path, [row(i, i % 4, tokens=5000) for i in range(80)], images=images)
    records = [SetAside("image", i, f"{i} {'long ' * 200}", "x") for i in range(3000)]
    edit_manifest(folder, lambda manifest: manifest.update(set_aside=records))
    written = write_report(folder, images=tmp_path, examples=10)
    assert written.bytes < 400_000
    assert "counted on 50 of the 80 questions" in text_of(written)


@given(
    st.dictionaries(st.integers(0, 3000), st.integers(1, 99), min_size=1),
    st.none() | st.integers(1, 200),
)
def test_a_histogram_loses_nothing_and_splits_at_the_cut(counts, cut):
    columns = histogram(Counter(counts), cut)
    assert len(columns) <= 33 and sum(column.count for column in columns) == sum(counts.values())
    beyond = sum(count for value, count in counts.items() if cut and value > cut)
    assert sum(column.count for column in columns if column.beyond) == beyond


def test_a_trees_nodes_do_not_overlap():
    tree = draw_tree(
        "measure[is](combine[and](attend[a_very_long_name], re-attend[above]"
        "(combine[and](attend[red], attend[circle]))))"
    )
    assert (len(tree.nodes), len(tree.edges)) == (7, 6)
    for y in {node.y for node in tree.nodes}:
        level = [node for node in tree.nodes if node.y == y]
        edges = [node.x + side * node.width / 2 for node in level for side in (-1, 1)]
        assert [0, *edges, tree.width] == sorted({0, *edges, tree.width})


def test_a_label_is_drawn_for_sure_boxes_that_cover_no_better_one(tmp_path):
    image = stored(0, "0.jpg", 0, count=4, width=4, labels=True)
    image.regions.boxes[:] = [[0, 0, 99, 99], [0, 0, 100, 100], [200, 0, 300, 99], [0, 200, 9, 250]]
    image.regions.object_scores[:], image.regions.object_ids[:] = [0.8, 0.9, 0.5, 0.1], [0, 1, 2, 0]
    page = write_report(make_folder(tmp_path / "f", [image])).path.read_text()
    assert re.findall(r">([^<>]+)</text></g>", page) == ["cat 0.90", "fire hydrant 0.50"]
