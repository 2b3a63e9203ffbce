"""`import vqa_prep`, as docs/python.md describes it."""

import io
import json
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import vqa_prep
from tests.support import SETTINGS, colour, content, environment, make_data, number_of, rows
from vqa_prep import VqaPrepError

PIXELS = {"detector": "pixels", "size": 4, "cells": 2}


def python(script, *, cwd=None):
    command = [sys.executable, script] if cwd else [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment(), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, vqa_prep, vqa_prep.pipelines; print(*sys.modules)").stdout.split()
    assert {"torch", "apache_beam", "pyarrow", "numpy", "typer"}.isdisjoint(loaded)


def test_every_public_name_is_there_and_explained():
    assert all(getattr(vqa_prep, name).__doc__ for name in vqa_prep.__all__)


def test_prepare_equals_the_command_and_prints_nothing(cli, tmp_path, capsys, caplog):
    cli(*make_data(tmp_path), "-o", tmp_path / "typed", "--val-fraction=0.5")
    handler = signal.getsignal(signal.SIGINT)
    with caplog.at_level(logging.INFO, "vqa_prep"), ThreadPoolExecutor(1) as thread:
        result = thread.submit(
            vqa_prep.prepare, tmp_path / "qa.csv", tmp_path / "called", images=tmp_path / "photos",
            settings={"regions": PIXELS, "tokens.glove": "none"}, val_fraction=0.5,
        ).result()  # fmt: skip
    assert content(tmp_path / "called") == content(tmp_path / "typed")
    assert (result.splits, result.set_aside) == ({"train": 6, "val": 6}, [])
    assert result.computed["regions"] == 6
    assert capsys.readouterr() == ("", "")
    assert "Reading qa.csv" in caplog.text
    assert signal.getsignal(signal.SIGINT) is handler


def test_bad_records_are_returned_and_logged(tmp_path, caplog):
    make_data(tmp_path)
    (tmp_path / "photos/1.png").write_text("torn")
    job = {"images": tmp_path / "photos", "settings": SETTINGS}
    share = vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", task="0/1", **job)
    assert [(bad.kind, bad.source) for bad in share.set_aside] == [("image", "1.png")]
    result = vqa_prep.prepare(tmp_path / "qa.csv", tmp_path / "out", **job)
    assert [bad.id for bad in result.set_aside] == ["1.png", 2, 3]
    assert "Records were set aside: 3" in caplog.text


def test_a_dry_run_writes_nothing(prepared, tmp_path):
    job = {"images": prepared / "photos", "settings": SETTINGS, "dry_run": True}
    assert vqa_prep.prepare(prepared / "qa.csv", tmp_path / "out", **job).estimate.images == 6
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_fracton": 0.2}, "Did you mean val_fraction"),
        ({"workers": 0}, "at least 1"),
        ({"workers": "many"}, "a whole number"),
        ({"settings": {"detector": "detr"}}, "SECTION.KEY"),
        ({"stages": ["token"]}, "token is not a stage"),
        ({"slurm": 2}, "Only the command"),
        ({"images": "nowhere"}, "does not exist"),
    ],
)
def test_mistakes_raise_our_error(prepared, tmp_path, options, message):
    with pytest.raises(VqaPrepError, match=message):
        vqa_prep.prepare(prepared / "qa.csv", tmp_path / "out", **options)


def test_a_folder_that_cannot_be_made_raises_our_error(prepared):
    with pytest.raises(VqaPrepError, match="Not a directory"):
        vqa_prep.prepare(prepared / "qa.csv", prepared / "qa.csv/out", settings=SETTINGS)


def test_a_script_with_workers_needs_no_main_guard(prepared, tmp_path):
    (tmp_path / "script.py").write_text(
        f"""import os, vqa_prep
print("started")
before = os.environ.get("MKL_NUM_THREADS")
vqa_prep.prepare({str(prepared / "qa.csv")!r}, "out", stages="answers", workers=2)
assert os.environ.get("MKL_NUM_THREADS") == before
print(*(each.query for each in vqa_prep.lay_out(["Red?", "A cat?"], workers=2, shard_size=1)))
"""
    )
    done = python("script.py", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("started\nis(red) is(cat)\n", "")


def test_lay_out_and_tokenize():
    asked = ["What color is the truck to the left of the red bus?", "Why? " * 200]
    short, refused = vqa_prep.lay_out(iter(asked))
    assert (short.query, short.layout) == ("color(truck)", "classify[color](attend[truck])")
    assert "limit" in refused.refused
    assert "left-of" in vqa_prep.lay_out(asked, detail="full")[0].query
    assert vqa_prep.tokenize("Isn't it red?") == ["is", "n't", "it", "red"]
    with pytest.raises(VqaPrepError, match="a list of texts"):
        vqa_prep.lay_out("Why?")


def test_evaluate_takes_a_file_records_or_a_dict(cli, prepared, tmp_path):
    answers = dict.fromkeys(range(12), "yes")  # every second answer
    records = [{"question_id": key, "answer": value} for key, value in answers.items()]
    (tmp_path / "p.json").write_text(json.dumps(records))
    printed = json.loads(cli("evaluate", tmp_path / "p.json", prepared / "qa.csv", "--json"))
    assert printed["overall"] == 50
    for given in (tmp_path / "p.json", records, answers, {np.int64(k): "yes" for k in answers}):
        assert vqa_prep.evaluate(given, prepared / "qa.csv") == printed
    assert vqa_prep.evaluate(answers, prepared / "out", split="train")["overall"] == 50
    with pytest.raises(VqaPrepError, match="11 missing"):
        vqa_prep.evaluate(records[:1], prepared / "qa.csv")


def test_extract_takes_every_form_of_an_image(prepared):
    paths = [prepared / f"photos/{number}.png" for number in range(6)]
    forms = [
        paths[0], os.fspath(paths[1]), paths[2].read_bytes(), Image.open(paths[3]),
        np.full((6, 8, 3), colour(4), np.uint8), {"bytes": paths[5].read_bytes(), "path": None},
    ]  # fmt: skip
    found = list(vqa_prep.extract(iter(forms), **PIXELS))
    assert [number_of(each.features) for each in found] == list(range(6))
    assert found[0].features.dtype == np.float32
    stored = [row["features"] for row in rows(prepared / "out")[::2]]
    assert [
        r.features.tolist() for r in vqa_prep.extract(paths, dtype="float16", **PIXELS)
    ] == stored


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("RGB", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
        ("1", "PNG"),
        ("RGB", "TIFF"),
    ],
)
def test_a_pil_image_gives_what_its_file_gives(mode, format):
    noise = np.random.default_rng(0).integers(256, size=(6, 10, 4), dtype=np.uint8)
    image = (
        Image.fromarray(noise[..., 0].astype(np.uint16) * 9)
        if mode == "I;16"
        else Image.fromarray(noise).convert(mode)
    )
    exif, saved = Image.Exif(), io.BytesIO()
    exif[274] = 6  # turned on its side
    image.save(saved, format, exif=exif)
    from_file, from_pil = vqa_prep.extract([saved.getvalue(), Image.open(saved)], **PIXELS)
    assert (from_pil.width, from_pil.height) == (6, 10)
    np.testing.assert_array_equal(from_pil.features, from_file.features)


def test_extract_names_what_is_wrong(prepared):
    results = vqa_prep.extract([prepared / "photos/0.png", b"torn"], **PIXELS)
    assert number_of(next(results).features) == 0
    with pytest.raises(VqaPrepError, match="image 1: not an image"):
        next(results)
    with pytest.raises(VqaPrepError, match=r"gone\.jpg: the file cannot be read"):
        list(vqa_prep.extract(["gone.jpg"], **PIXELS))
    with pytest.raises(VqaPrepError, match="a list of images"):
        vqa_prep.extract("a.jpg", **PIXELS)
    with pytest.raises(VqaPrepError, match="no effect on the pixels"):
        vqa_prep.extract([], boxes="36", **PIXELS)
