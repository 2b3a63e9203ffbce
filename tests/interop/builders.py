"""Small feature files and folders. The feature files are written without the package's code."""

import base64
import csv
import hashlib
import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.records import Regions
from vqa_prep.store.manifest import FileEntry, Manifest
from vqa_prep.store.region_files import RegionWriter, StoredImage


def make_regions(seed, count=36, width=2048, labels=False):
    """Never square, so that a swap of width and height shows."""
    random = np.random.default_rng(seed)
    size = 500 + seed % 100, 300 + seed % 50
    corners = np.sort(random.uniform(0, 1, (count, 2, 2)), axis=1) * size
    features = np.maximum(random.standard_normal((count, width), np.float32), 0)
    regions = Regions(*size, corners.reshape(count, 4).astype(np.float32), features)
    if labels:
        regions.object_ids = random.integers(0, 3, count)
        regions.attribute_ids = random.integers(0, 2, count)
        regions.object_scores, regions.attribute_scores = random.random((2, count), np.float32)
    return regions


def b64(values):
    return base64.b64encode(values.tobytes()).decode()


def anderson_bytes(rows):
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(
        [key, r.width, r.height, len(r.boxes), b64(r.boxes), b64(r.features)] for key, r in rows
    )
    return text.getvalue().encode()


def make_folder(root, images=(), splits=None, answers=None, words=None, rule="vqa", dtype=None):
    """`images` are StoredImages. A row's `image` is a position in them."""
    root, manifest = Path(root), Manifest()

    def add(name, stage, rows, write):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name)
        data = (root / name).read_bytes()
        entry = FileEntry(name, stage, rows, len(data), hashlib.sha256(data).hexdigest(), name)
        manifest.files.append(entry)

    def stage(name, settings, **figures):
        manifest.stages[name] = {"settings": settings, "identity": {}, **figures}

    if images:
        labelled = images[0].regions.object_ids is not None
        with RegionWriter(root.parent, dtype) as writer:
            for image in images:
                writer.add(image)
            names = {"object_names": ["dog", "cat", "fire hydrant"]} if labelled else {}
            add("regions/a.h5", "regions", len(images), lambda path: writer.write(path, **names))
        counts = [len(image.regions.boxes) for image in images]
        stage(
            "regions",
            {"detector": "butd"},
            images=len(images),
            regions=sum(counts),
            min_regions=min(counts),
            max_regions=max(counts),
            feature_size=images[0].regions.features.shape[1],
            dtype=dtype or "float32",
        )
    for name, rows in (splits or {}).items():
        table = _table([_point(row, images) for row in rows])
        path = f"examples/{name}-00000-of-00001.parquet"
        add(path, "examples", len(rows), lambda path, table=table: pq.write_table(table, path))
        answered = [row for row in rows if row.get("labels") is not None]
        figures = manifest.splits[name] = {"rows": len(rows), "rows_in": len(rows), "format": "csv"}
        if answers is not None:
            best = [max(row["scores"], default=0) for row in answered] or [0]
            figures["answers"] = {
                "answered": len(answered),
                "covered": int(np.count_nonzero(best)),
                "best_accuracy": sum(best) / len(best),
            }
    if answers is not None:
        add("vocab/answers.json", "vocab", 0, lambda path: path.write_text(json.dumps(answers)))
        stage("answers", {"normalize": rule}, answers=len(answers))
    if words is not None:
        vectors = np.arange(len(words) * 300, dtype=np.float32).reshape(-1, 300)
        add("vocab/words.txt", "vocab", 0, lambda path: path.write_text("\n".join([*words, ""])))
        add("vocab/embeddings.npy", "vocab", 0, lambda path: np.save(path, vectors))
        stage("tokens", {"length": 4}, words=len(words))
    (root / "manifest.json").write_text(json.dumps(manifest.to_json()))
    return root


def edit_manifest(root, change):
    content = json.loads((root / "manifest.json").read_text())
    change(content)
    (root / "manifest.json").write_text(json.dumps(content, default=asdict))


def stored(image_id, name, seed, **options):
    return StoredImage(image_id, name, make_regions(seed, **options))


def _point(row, images):
    row = dict(row)
    if (position := row.pop("image", None)) is not None:
        row.setdefault("image_id", images[position].image_id)
        row |= {"region_file": "regions/a.h5", "region_row": position}
    return row


def _table(rows):
    types = {"answers": pa.string(), "labels": pa.int32(), "scores": pa.float32()}
    return pa.table(
        {
            name: pa.array([row[name] for row in rows], pa.list_(types[name]))
            if name in types
            else [row[name] for row in rows]
            for name in rows[0]
        }
    )
