"""A bad record is set aside; a bad set-up stops the job."""

import json
import os
from itertools import islice

import pytest

from tests.support import LIGHT, PIXELS, content, draw, make_data, manifest, number_of, rows


def test_bad_images_are_set_aside_and_only_they_are_retried(cli, job, out, tmp_path):
    photos = tmp_path / "photos"
    (photos / "0.png").write_text("<html>not found</html>")
    (photos / "2.png").write_bytes((photos / "2.png").read_bytes()[:45])
    (photos / "5.png").unlink()
    said = cli(*job, status=1)
    assert "0.png" in said
    assert [(row["image_id"], number_of(row["features"])) for row in rows(out)[::2]] == [
        ("1.png", 1),
        ("3.png", 3),
        ("4.png", 4),
    ]
    aside = manifest(out)["set_aside"]
    assert [bad["id"] for bad in aside if bad["kind"] == "image"] == ["0.png", "2.png"]
    assert len(rows(out)) + sum(bad["kind"] == "question" for bad in aside) == 12
    assert "there is no image 5.png" in aside[-1]["reason"]
    cli("verify", out)

    assert "Computed: regions 2 images." in cli(*job, status=1)
    for number in (0, 2, 5):
        draw(photos / f"{number}.png", number)
    assert "regions 3 images" in cli(*job)
    cli(*job, "-o", tmp_path / "clean")
    assert content(out) == content(tmp_path / "clean")


def test_a_malformed_question_is_set_aside(cli, job, out, tmp_path):
    texts = ["Is it red?", "", None, "why " * 1000, "Is it blue?", "is a " * 60]
    records = [{"question_id": n, "image_id": n, "question": t} for n, t in enumerate(texts)]
    (tmp_path / "q.json").write_text(json.dumps({"questions": records}))
    cli(
        "prepare", tmp_path / "q.json", "--images", tmp_path / "photos", "-o", out, *LIGHT, status=1
    )
    assert [(r["question_id"], number_of(r["features"])) for r in rows(out)] == [(0, 0), (4, 4)]
    assert [bad["id"] for bad in manifest(out)["set_aside"]] == [1, 2, 3, 5]
    cli("verify", out)


def test_a_wrong_image_folder_stops_early(cli, job, out, tmp_path):
    draw(tmp_path / "wrong/other.png", 1)
    assert "6 of the 6 images" in cli(*job, "--images", tmp_path / "wrong", status=1)
    assert not (out / "regions").exists()
    assert not (out / "manifest.json").exists()


def test_a_half_unpacked_folder_stops_unless_allowed(cli, out, tmp_path):
    job = [*make_data(tmp_path, 30), "-o", out]
    for number in range(5, 30):
        (tmp_path / f"photos/{number}.png").unlink()
    assert "--allow-missing" in cli(*job, status=1)
    cli(*job, "--allow-missing", status=1)
    assert len(rows(out)) == 10


def test_a_folder_of_only_broken_files_is_an_error(cli, job, out, tmp_path):
    for path in (tmp_path / "photos").iterdir():
        path.write_text("version https://git-lfs.example/spec/v1")
    assert "No image could be used" in cli(*job, status=1)
    assert not (out / "manifest.json").exists()
    make_data(tmp_path)
    cli(*job)


def test_a_lost_device_is_not_bad_data(cli, job, out, monkeypatch):
    from vqa_prep.regions import worker
    from vqa_prep.regions.backends.pixels import PixelDetector

    class LostInTheSecondShard(PixelDetector):
        def extract_shards(self, shards, dtype):
            yield from islice(super().extract_shards(shards, dtype), 5)
            raise RuntimeError("CUDA error: GPU has fallen off the bus")

    with monkeypatch.context() as patch:
        patch.setattr(worker, "cached_detector", lambda _: LostInTheSecondShard(4, 2))
        assert "fallen off the bus" in cli(*job, status=1)
    assert "unfinished" in cli("status", out)
    assert "regions 2 images" in cli(*job)  # the first shard was published
    assert manifest(out)["set_aside"] == []


def test_a_gpu_that_is_not_there_is_an_error(cli, job):
    torch = pytest.importorskip("torch")
    missing = f"cuda:{torch.cuda.device_count()}"
    grid = [word for word in job if "regions." not in str(word)]
    assert "CUDA GPUs" in cli(*grid, "--set=regions.detector=grid", "--device", missing, status=1)


def test_a_text_command_retries_no_image(cli, job, out, tmp_path):
    (tmp_path / "photos/0.png").write_text("torn")
    cli(*job, status=1)
    before = manifest(out)["set_aside"]
    said = cli("answers", tmp_path / "qa.csv", "-o", out, "--top=1", status=1)
    assert "regions 1 image" not in said
    assert manifest(out)["set_aside"] == before


def test_a_failed_folder_is_forgotten_and_a_name_that_is_not_text_set_aside(cli, out, tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/a.png").write_text("torn")
    assert "No image could be used" in cli(
        "regions", tmp_path / "bad", "-o", out, *PIXELS, status=1
    )
    draw(tmp_path / "good/a.png", 1)
    draw(tmp_path / "good" / os.fsdecode(b"caf\xe9.png"), 2)
    cli("regions", tmp_path / "good", "-o", out, *PIXELS, status=1)
    assert ["not UTF-8" in bad["reason"] for bad in manifest(out)["set_aside"]] == [True]
