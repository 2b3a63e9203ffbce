"""Write an open-vocab folder's text vectors, and name each region by the word that fits it best.

The work needs only the stored features, and no image.
"""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa_prep.core.files import fingerprint
from vqa_prep.core.progress import progress
from vqa_prep.engine.stage import StageRecord, VocabularyFile
from vqa_prep.engine.vocabulary import write_vocabulary_file
from vqa_prep.engine.workspace import Workspace, read_table, staged_path
from vqa_prep.grounding.words import ModuleWords, nouns
from vqa_prep.regions.labels import read_word_list
from vqa_prep.regions.specs import OPEN_VOCAB
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.folder import WORK
from vqa_prep.store.manifest import ANSWERS, MODULES, NAMES, TEXT_VECTORS, TEXTS
from vqa_prep.store.receipts import Receipt
from vqa_prep.store.region_files import names_path, read_images

VERSION = 2  # raise it when the same folder starts to get other vectors or names
_TEXTS_A_FILE = 128  # texts encoded into each work file; a job that dies loses only one file


def grounding_key(regions: StageRecord | None) -> list[Any]:
    """Return the values whose change means that `ground` must run again: VERSION and `--names`.

    The output of `ground` also depends on the folder's other files, which this list does not cover.
    The list is empty if the detector is not open-vocab, since `ground` then has nothing to write.
    """
    if regions is None or regions.identity.get("detector") != OPEN_VOCAB:
        return []
    return [VERSION, _given_names(regions)]


def ground(
    work: Workspace, regions: StageRecord, results: Mapping[str, Receipt], files: Sequence[Receipt]
) -> tuple[dict[str, Receipt], dict[str, int]]:
    """Write the text vectors and the regions' names into .work/.

    Return the new files' receipts (records) by final path, and their figures for the manifest.
    `results` are the folder's examples and vocabularies, and `files` its region files.
    """
    modules = ModuleWords()
    for receipt in (r for r in results.values() if r.stage == "examples" and MODULES in results):
        rows = read_table(work.folder, receipt.path, ["question", "layout"]).drop_null()
        modules.add(zip(*rows.to_pydict().values(), strict=True))
    answers = work.folder.read_json(results[ANSWERS].path) if ANSWERS in results else []
    names = _given_names(regions) or nouns(modules, answers)
    texts = list(dict.fromkeys([*answers, *sorted(modules.words), *names]))
    if not texts:
        return {}, {}

    encoder = fingerprint(VERSION, regions.identity)
    vectors, key = _vectors(work, regions, encoder, texts), fingerprint(encoder, texts)
    content = {TEXTS: json.dumps(texts).encode(), TEXT_VECTORS: _npy([vectors[t] for t in texts])}
    made = {path: _write(work, path, each, len(texts), key) for path, each in content.items()}
    if names:
        key = fingerprint(encoder, names)
        made[NAMES] = _write(work, NAMES, json.dumps(names).encode(), len(names), key)
        # Compare only the last model's part of each feature, which tells boxes apart best.
        width = regions.identity.get("owlvit_width") or regions.identity["siglip_width"]
        made |= _name_regions(work, files, np.stack([vectors[n][-width:] for n in names]), key)
    return made, {"texts": len(texts), "names": len(names)}


def text_encoder(regions: StageRecord) -> Callable[[Sequence[str]], np.ndarray]:
    """Load a folder's text encoders, or raise if their files are not those that made it."""
    from vqa_prep.regions.backends.text_encoder import TextEncoder

    stage = RegionStage(regions)
    stage.check_unchanged()
    return TextEncoder(stage.settings)


def _given_names(regions: StageRecord) -> list[str]:
    location = regions.settings.get("names")
    return read_word_list(location) if location else []


def _write(work: Workspace, path: str, content: bytes, rows: int, key: str) -> Receipt:
    file = VocabularyFile(path, content, {"entries": rows})
    return write_vocabulary_file(work, file, rows, fingerprint(path, key))


def _npy(rows: Any) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.asarray(rows, np.float32))
    return stream.getvalue()


def _vectors(
    work: Workspace, regions: StageRecord, encoder: str, texts: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the vectors by text, encoding only those that the folder lacks.

    If it lacks none, no model is loaded.
    """
    load = cache(partial(text_encoder, regions))

    def encode(chunk: Sequence[str], path: Path) -> None:
        path.write_bytes(_npy(load()(chunk)))

    # Stored by an earlier release: version 1 gave SigLIP 2 capitals, and was otherwise the same.
    older = _published_vectors(work, fingerprint(1, regions.identity))
    known = {text: vector for text, vector in older.items() if text == text.lower()}
    known |= _published_vectors(work, encoder)
    if not (new := [text for text in texts if text not in known]):
        return known
    with progress("text vectors", len(new), "texts") as advance:
        for start in range(0, len(new), _TEXTS_A_FILE):
            chunk = new[start : start + _TEXTS_A_FILE]
            key = fingerprint(encoder, chunk)
            path = f"{WORK}/texts/{key}.npy"
            work.write(path, "texts", key, len(chunk), partial(encode, chunk))
            known.update(zip(chunk, _read_npy(work, path), strict=True))
            advance(len(chunk))
    return known


def _published_vectors(work: Workspace, encoder: str) -> dict[str, np.ndarray]:
    """Return the folder's existing vectors by text, if they are intact and from `encoder`."""
    if not (work.is_intact(TEXTS) and work.is_intact(TEXT_VECTORS)):
        return {}
    texts = work.folder.read_json(TEXTS)
    key = fingerprint(TEXT_VECTORS, fingerprint(encoder, texts))
    if work.receipts[TEXT_VECTORS].fingerprint != key:
        return {}
    return dict(zip(texts, _read_npy(work, TEXT_VECTORS), strict=True))


def _read_npy(work: Workspace, path: str) -> np.ndarray:
    return np.load(io.BytesIO(work.folder.read_bytes(path)))


def _name_regions(
    work: Workspace, files: Sequence[Receipt], vectors: np.ndarray, names_key: str
) -> dict[str, Receipt]:
    """Write a file of names for each region file, and return the new receipts by final path."""
    made = {}
    with progress("names", sum(file.rows for file in files), "images") as advance:
        for file in files:
            path, key = names_path(file.path), fingerprint(names_key, file.sha256)
            write = partial(_write_names, work.folder.location(file.path), vectors)
            made[path] = work.current(path, key) or work.write(
                staged_path(path, key), "names", key, file.rows, write, words=len(vectors)
            )
            advance(file.rows)
    return made


def _write_names(region_file: str, vectors: np.ndarray, target: Path) -> None:
    """Write each region's likeliest name to `target`, with the model's probability for it."""
    ids, logits = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    for image in read_images(region_file):
        each = image.regions.features[:, -vectors.shape[1] :].astype(np.float32) @ vectors.T
        ids.append(each.argmax(1))
        logits.append(each.max(1))
    with target.open("w+b") as stream, h5py.File(stream, "w") as file:
        file["object_ids"] = np.concatenate(ids).astype(np.int32)
        file["object_scores"] = np.exp(-np.logaddexp(0, -np.concatenate(logits)))
