"""Rank the pictures of an open-vocab folder by the probability that a query holds."""

import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted
from vqa_prep.core.query import Query, to_layout
from vqa_prep.grounding.fit import fit_for, load_fit
from vqa_prep.images.sources import open_images
from vqa_prep.models.initialize import detector_of
from vqa_prep.regions.specs import OPEN_VOCAB
from vqa_prep.retrieval.blocks import read_blocks
from vqa_prep.retrieval.queries import read_query
from vqa_prep.retrieval.scoring import Scorer
from vqa_prep.retrieval.words import word_vectors
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.image_table import read_image_table, require_image_table
from vqa_prep.store.manifest import MANIFEST, FileEntry, Manifest, read_manifest
from vqa_prep.store.region_files import open_region_file

_MOST_THREADS = 4  # h5py reads one file at a time, which bounds what more threads gain
ONLY_RANKS = (
    "These scores only rank the pictures. They are probabilities only with open-vocab's default "
    "encoders, and this folder has others."
)


@dataclass(frozen=True)
class Hit:
    """A picture, with the probability that the query holds for it."""

    name: str
    sha256: str
    probability: float
    region_file: str
    region_row: int
    day: np.datetime64  # NaT if it is not known, or the query compares no date


@dataclass(frozen=True)
class Ranking:
    """The result of a search."""

    folder: Folder
    manifest: Manifest
    text: str  # as it was given
    query: Query
    scorer: Scorer
    calibrated: bool
    pictures: int  # how many were searched
    likely: int  # how many have a probability above a half
    hits: list[Hit]  # the likeliest first
    notes: list[str]

    def records(self) -> list[dict[str, Any]]:
        """Return what `--json` prints."""
        more = {"calibrated": self.calibrated}
        return [
            {"image": hit.name, "probability": hit.probability, "sha256": hit.sha256, **more}
            for hit in self.hits
        ]


def rank(location: str, text: str, top: int | None) -> Ranking:
    """Return the `top` pictures of a folder for a query or a yes/no question; all if it is None."""
    if top is not None and (not isinstance(top, int) or top < 1):
        raise UsageError(f"top is {top!r}, but must be a whole number above 0.")
    query, folder = read_query(text), Folder(location)
    layout, manifest = to_layout(query), _searchable(folder, location)
    stage = manifest.stages["regions"]
    fit = load_fit(name) if (name := fit_for(stage["identity"])) else None
    notes = [] if fit else [ONLY_RANKS]
    days = np.full(sum(entry.rows for entry in manifest.region_files()), "NaT", "datetime64[D]")
    if any(node.type == "date" for node in layout.walk()):
        days = _days(folder, manifest)
        if undated := int(np.isnat(days).sum()):
            notes.append(
                f"No date comparison holds for a picture without a date: {undated:,} of "
                f"{counted(len(days), 'pictures')}."
            )
    for note in notes:
        log.warning(note)

    vectors_of = partial(word_vectors, folder=folder, manifest=manifest, fit=fit)
    scorer = Scorer(layout, vectors_of, fit, stage)
    chances = _score_all(folder, manifest.region_files(), scorer, days)
    best = np.argsort(-chances, kind="stable")[:top]
    # The modules give 1e-12 for what is impossible, and the rounding makes that 0.
    hits = dict(_hits(folder, manifest, np.sort(best), chances.round(10), days))
    likely, ranked = int((chances > 0.5).sum()), [hits[number] for number in best]
    return Ranking(
        folder, manifest, text, query, scorer, bool(fit), len(days), likely, ranked, notes
    )


def _score_all(
    folder: Folder, entries: list[FileEntry], scorer: Scorer, days: np.ndarray
) -> np.ndarray:
    """Return every picture's probability, giving each of a few threads one file at a time."""
    chances, threads = np.empty(len(days)), torch.get_num_threads()

    def score(entry: FileEntry, done: int) -> None:
        for block in read_blocks(folder, entry):
            own = slice(done, done := done + len(block.mask))
            chances[own] = scorer(block, days[own])

    torch.set_num_threads(1)  # the operations are too small to gain from torch's own threads
    try:
        with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
            list(pool.map(score, entries, accumulate((e.rows for e in entries), initial=0)))
    finally:
        torch.set_num_threads(threads)
    return chances


def _searchable(folder: Folder, location: str) -> Manifest:
    """Return a folder's manifest, or raise with the command that makes it searchable."""
    place, new = shlex.quote(location), shlex.quote(f"{folder.root.rpartition('/')[2]}-search")
    if _holds_plain_pictures(folder):
        raise VqaPrepError(
            f"{location} holds pictures that are not prepared. Prepare them once, and then search "
            f"{new}:\n  vqa-prep regions {place} -o {new} --detector {OPEN_VOCAB}"
        )
    manifest = read_manifest(folder)
    if detector_of(manifest) != OPEN_VOCAB or not manifest.region_files():
        command = f"prepare {place} -o {new} --set regions.detector={OPEN_VOCAB}"
        if not manifest.splits:
            pictures = shlex.quote([*manifest.image_sources, "PICTURES"][0])
            command = f"regions {pictures} -o {new} --detector {OPEN_VOCAB}"
        raise VqaPrepError(
            f"{location} has no {OPEN_VOCAB} regions, which a search needs. Make a folder that "
            f"has, and then search {new}:\n  vqa-prep {command}"
        )
    return manifest


def _holds_plain_pictures(folder: Folder) -> bool:
    if files.is_dir(folder.root) and (folder.exists(MANIFEST) or folder.exists(WORK)):
        return False
    with suppress(VqaPrepError), closing(open_images(folder.root)) as source:
        return bool(source.stamps())
    return False


def _days(folder: Folder, manifest: Manifest) -> np.ndarray:
    """Return the day on which each picture of the region files was taken, or NaT."""
    require_image_table(folder, manifest)
    table = read_image_table(folder, manifest, ["sha256", "taken"]).drop_null()
    taken = dict(zip(table["sha256"].to_pylist(), table["taken"].to_numpy(), strict=True))
    days = []
    for entry in manifest.region_files():
        with open_region_file(folder.location(entry.path)) as file:
            days += [taken.get(digest) for digest in file["image_sha256"].asstr()[:]]
    return np.array(days, "datetime64[D]")


def _hits(
    folder: Folder, manifest: Manifest, numbers: np.ndarray, chances: np.ndarray, days: np.ndarray
) -> Iterator[tuple[int, Hit]]:
    """Yield the pictures that have these sorted numbers, counted over all region files."""
    first = 0
    for entry in manifest.region_files():
        own = numbers[slice(*numbers.searchsorted([first, first + entry.rows]))].tolist()
        if own:
            with open_region_file(folder.location(entry.path)) as file:
                names, digests = (file[key].asstr()[:] for key in ("image_names", "image_sha256"))
            for number in own:
                row, chance = number - first, float(chances[number])
                yield number, Hit(names[row], digests[row], chance, entry.path, row, days[number])
        first += entry.rows
