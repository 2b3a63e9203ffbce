import gzip
import json
import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.interop.builders import anderson_bytes, make_folder, make_regions, stored
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop import importing
from vqa_prep.interop.exporting import export_folder
from vqa_prep.interop.importing import import_features
from vqa_prep.interop.readers.tsv import read_tsv

ROWS = [(100 - i, make_regions(i, count=3 + i, width=8)) for i in range(6)]
LINES = anderson_bytes(ROWS).splitlines(keepends=True)


def held(folder):
    """Read the folder with h5py alone."""
    images = []
    for entry in json.loads((folder / "manifest.json").read_text())["files"]:
        if entry["stage"] == "regions":
            with h5py.File(folder / entry["path"]) as file:
                for row, image_id in enumerate(file["image_ids"][:].tolist()):
                    span = slice(*file["offsets"][row : row + 2])
                    arrays = file["boxes"][span].tobytes(), file["features"][span].tobytes()
                    images.append((image_id, *file["image_sizes"][row].tolist(), *arrays))
    return images


def expected(rows):
    return [(k, r.width, r.height, r.boxes.tobytes(), r.features.tobytes()) for k, r in rows]


@pytest.fixture
def load(tmp_path):
    def load(lines, name="f.tsv", **options):
        (tmp_path / name).write_bytes(b"".join(lines))
        return import_features("anderson-tsv", tmp_path / name, tmp_path / "out", **options)

    return load


@pytest.mark.parametrize(
    ("name", "into", "back"),
    [
        ("trainval_resnet101_faster_rcnn_genome_36.tsv", "anderson-tsv", "anderson-tsv"),
        ("train2014_obj36.tsv", "lxmert-tsv", "lxmert"),
    ],
)
def test_real_files_come_back_byte_for_byte(cli, shared, tmp_path, name, into, back):
    source = shared / "bottom_up" / name
    cli("import", into, source, "-o", tmp_path / "f", "--shard-size", 3)
    cli("export", back, tmp_path / "f", "-o", tmp_path / "t")
    [written] = (tmp_path / "t").rglob("*.tsv")
    assert (written.name, written.read_bytes()) == (name, source.read_bytes())
    export_folder(back, tmp_path / "f", tmp_path / "one.tsv")
    assert (tmp_path / "one.tsv").read_bytes() == source.read_bytes()


def test_lxmert_sizes_are_those_of_the_photographs(shared):
    from PIL import Image

    rows = list(read_tsv(shared / "bottom_up/train2014_obj36.tsv"))
    assert len(rows) == 7
    for name, regions in rows:
        with Image.open(shared / f"bottom_up/images/{name}.jpg") as photo:
            assert (regions.width, regions.height) == photo.size


@pytest.mark.parametrize(
    "lines",
    [
        LINES,
        [line.replace(b"\r\n", b"\n") for line in LINES],
        [b"\xef\xbb\xbf", *LINES[:-1], LINES[-1].rstrip()],
        [b"image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n", *LINES],
        [line + b"\r\n" for line in LINES],
        [b"%s\t%s\t%s\t%s\tb'%s'\tb'%s'\n" % tuple(line.split()) for line in LINES],
        [b'"%s"\t %s.0 \t%s\t"%s"\t"%s"\t"%s"\n' % tuple(line.split()) for line in LINES],
    ],
    ids=["crlf", "lf", "bom", "header", "empty-lines", "bytes-repr", "quotes-and-spaces"],
)
def test_ways_of_saving_give_the_same_folder(load, tmp_path, lines):
    assert load(lines).set_aside == []
    assert held(tmp_path / "out") == expected(ROWS)


@given(st.integers(0, 5), st.floats(0.01, 0.999))
def test_a_row_cut_anywhere_is_named_and_the_others_are_kept(tmp_path_factory, row, share):
    root, lines = tmp_path_factory.mktemp("torn"), list(LINES)
    whole = lines[row].rstrip()
    lines[row] = whole[: int(len(whole) * share)] + b"\n"
    (root / "f.tsv").write_bytes(b"".join(lines))
    [bad] = import_features("anderson-tsv", root / "f.tsv", root / "out").set_aside
    assert bad.reason.startswith(f"line {row + 1}: ")
    assert held(root / "out") == expected(ROWS[:row] + ROWS[row + 1 :])


def test_a_first_row_torn_into_narrower_features_does_not_set_the_width(load):
    fields = LINES[0].split()
    result = load([b"\t".join([*fields[:5], fields[5][:64]]) + b"\n", *LINES[1:]])
    assert [bad.reason for bad in result.set_aside] == [
        "line 1: it has 4 float32 values a region, not 8 float32 values"
    ]


def test_the_command_names_a_torn_line_and_exits_1(cli, tmp_path):
    (tmp_path / "f.tsv").write_bytes(b"".join(LINES)[:-9])
    for _ in range(2):
        said = cli("import", "anderson-tsv", tmp_path / "f.tsv", "-o", tmp_path / "out", status=1)
        assert "line 6" in said
    with pytest.raises(VqaPrepError, match=r"f\.tsv, line 6"):
        list(read_tsv(tmp_path / "f.tsv"))


def test_a_mended_file_adds_only_what_was_torn(load, tmp_path):
    load([*LINES[:-1], LINES[-1][:50]])
    result = load(LINES)
    assert (result.added, result.manifest.set_aside) == (1, [])
    assert held(tmp_path / "out") == expected(ROWS)


def test_repeats_are_skipped_and_contradictions_set_aside(load, tmp_path):
    result = load([*LINES, LINES[1], anderson_bytes([(ROWS[0][0], ROWS[2][1])])])
    assert result.repeats == 1
    assert [(bad.id, bad.reason[:7]) for bad in result.set_aside] == [(100, "line 8:")]
    assert held(tmp_path / "out") == expected(ROWS)


def test_nan_is_set_aside(load):
    broken = make_regions(9, 3, 8)
    broken.features[1, 1] = np.nan
    assert "NaN" in load([*LINES, anderson_bytes([(1, broken)])]).set_aside[0].reason


def test_a_second_file_adds_to_the_folder(load, tmp_path):
    load(LINES[:4], "train.tsv")
    assert load(LINES[3:], "val.tsv").added == 2
    assert load(LINES[:4], "train.tsv").added == 0
    assert held(tmp_path / "out") == expected(ROWS)


@pytest.mark.parametrize(
    ("row", "message"),
    [((100, ROWS[1][1]), "already has image 100"), ((1, make_regions(0, 3, 9)), "one kind")],
)
def test_other_features_are_refused_and_the_folder_stays(load, tmp_path, row, message):
    load(LINES)
    with pytest.raises(VqaPrepError, match=message):
        load([anderson_bytes([row])], "other.tsv")
    assert held(tmp_path / "out") == expected(ROWS)


def interrupt_after(monkeypatch, shards):
    real, left = importing.record_regions, iter(range(shards))

    def record(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(importing, "record_regions", record)


def test_a_rerun_keeps_the_shards_that_a_killed_job_finished(load, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 2)
        load(LINES, shard_size=2)
    assert not (tmp_path / "out/manifest.json").exists()
    finished = {path: path.stat().st_mtime_ns for path in sorted(tmp_path.glob("out/*/*.h5"))[:2]}
    load(LINES, shard_size=2)
    assert len(finished) == 2
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert held(tmp_path / "out") == expected(ROWS)


def test_shards_of_another_killed_import_do_not_enter(load, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 1)
        load(LINES[:4], "train.tsv", shard_size=2)
    load(LINES[4:], "val.tsv")
    assert held(tmp_path / "out") == expected(ROWS[4:])
    assert len(list(tmp_path.glob("out/regions/*"))) == 1


def test_a_damaged_shard_is_rebuilt_in_its_place(load, tmp_path):
    load(LINES, shard_size=2)
    shards = sorted(tmp_path.glob("out/regions/*"))
    shards[0].write_bytes(b"damaged")
    shards[1].unlink()
    assert load(LINES, shard_size=2).added == 0
    assert held(tmp_path / "out") == expected(ROWS)


def test_numbered_shards_zips_and_gzips(tmp_path):
    (tmp_path / "parts").mkdir()
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, lines in ((10, LINES[4:]), (0, LINES[:2]), (2, LINES[2:4])):
            (tmp_path / f"parts/f.tsv.{number}").write_bytes(b"".join(lines))
            archive.writestr(f"trainval/f.tsv.{number}", b"".join(lines))
    (tmp_path / "f.tsv.gz").write_bytes(gzip.compress(b"".join(LINES)))
    for number, source in enumerate(["parts", "parts/f.tsv", "all.zip", "f.tsv.gz"]):
        import_features("anderson-tsv", tmp_path / source, tmp_path / str(number))
        assert held(tmp_path / str(number)) == expected(ROWS)


def test_wrong_inputs_get_a_message(load, tmp_path):
    with pytest.raises(VqaPrepError, match="holds no images"):
        load([])
    with pytest.raises(VqaPrepError, match=r"line 1.*no usable image"):
        load([b"image,question\n"] * 20)
    load(LINES)
    with pytest.raises(VqaPrepError, match="Import it as anderson-tsv"):
        import_features("lxmert-tsv", tmp_path / "f.tsv", tmp_path / "new")
    extracted = make_folder(tmp_path / "extracted", [stored(1, "a.jpg", 1, width=8)])
    with pytest.raises(VqaPrepError, match="folder of its own"):
        import_features("anderson-tsv", tmp_path / "f.tsv", extracted)


def write_ban(path, rows, adaptive, index=None):
    join = np.concatenate if adaptive else np.stack
    fractions = [r.boxes / np.float32([r.width, r.height] * 2) for _, r in rows]
    with h5py.File(path, "w") as file:
        file["image_features"] = join([r.features for _, r in rows])
        file["image_bb"] = join([r.boxes for _, r in rows])
        file["spatial_features"] = join([np.hstack([f, f[:, 2:] - f[:, :2]]) for f in fractions])
        if adaptive:
            ends = np.cumsum([len(r.boxes) for _, r in rows], dtype=np.int32)
            file["pos_boxes"] = np.stack([[0, *ends[:-1]], ends], axis=1)
    index = index or dict(sorted((key, row) for row, (key, _) in enumerate(rows)))
    path.with_name(f"{path.stem}_imgid2idx.pkl").write_bytes(pickle.dumps(index, 0))


@pytest.mark.parametrize("adaptive", [False, True])
def test_ban_files_give_back_the_image_sizes_they_lack(tmp_path, adaptive):
    rows = ROWS if adaptive else [(9 - i, make_regions(37 * i, width=8)) for i in range(5)]
    write_ban(tmp_path / "train.hdf5", rows, adaptive)
    import_features("ban-hdf5", tmp_path / "train.hdf5", tmp_path / "out")
    assert held(tmp_path / "out") == expected(rows)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bans_index_runs_no_code_and_must_fit(tmp_path):
    cases = [(MakesFolder(tmp_path / "ran"), "plain values"), ({1: 6}, "do not belong together")]
    for index, message in cases:
        write_ban(tmp_path / "train.hdf5", ROWS, True, index)
        with pytest.raises(VqaPrepError, match=message):
            import_features("ban-hdf5", tmp_path / "train.hdf5", tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("transposed", [True, False])
def test_npz_in_both_orientations(tmp_path, transposed):
    """One image has 8 boxes of 8 values, which only the presence of `info` can orient."""
    (tmp_path / "feats").mkdir()
    for key, r in ROWS:
        info = {} if transposed else {"info": np.array(MakesFolder(tmp_path / "ran"))}
        np.savez_compressed(
            tmp_path / f"feats/COCO_val2014_{key:012d}{'.jpg' * transposed}.npz",
            x=r.features.T if transposed else r.features,
            **{"bbox": r.boxes, "image_w": r.width, "image_h": r.height, **info},
        )
    (tmp_path / "feats/COCO_val2014_000000000001.jpg.npz").write_bytes(b"PK cut short")
    result = import_features("openvqa-npz", tmp_path / "feats", tmp_path / "out")
    assert held(tmp_path / "out") == expected(ROWS[::-1])
    assert [bad.source for bad in result.set_aside] == ["COCO_val2014_000000000001.jpg.npz"]
    assert not (tmp_path / "ran").exists()


def test_linked_folders_and_files_are_followed_but_never_in_a_circle(tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    for folder in (source, elsewhere):
        folder.mkdir()
    (source / "a.tsv").write_bytes(b"".join(LINES[:2]))
    (elsewhere / "b.tsv").write_bytes(b"".join(LINES[2:4]))
    (tmp_path / "c.tsv").write_bytes(LINES[4])
    (source / "b").symlink_to(elsewhere)
    (source / "c.tsv").symlink_to(tmp_path / "c.tsv")
    (source / "up").symlink_to(source)
    result = import_features("anderson-tsv", source, tmp_path / "out")
    assert (held(tmp_path / "out"), result.repeats) == (expected(ROWS[:5]), 0)
    (tmp_path / "c.tsv").write_bytes(b"".join(LINES[4:]))
    assert import_features("anderson-tsv", source, tmp_path / "out").added == 1


def test_a_reference_is_read_packed_as_it_is_published(tmp_path):
    (tmp_path / "f.tsv.gz").write_bytes(gzip.compress(b"".join(LINES)))
    with zipfile.ZipFile(tmp_path / "f.zip", "w") as archive:
        archive.writestr("trainval/f.tsv", b"".join(LINES))
    for name in ("f.tsv.gz", "f.zip"):
        assert expected(read_tsv(tmp_path / name)) == expected(ROWS)
