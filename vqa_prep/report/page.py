"""`vqa-prep report`: write one HTML file that holds its own pictures, style and script."""

import base64
import hashlib
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.progress import format_bytes
from vqa_prep.report import charts, limits
from vqa_prep.report.blind import blind_scores
from vqa_prep.report.cards import make_card
from vqa_prep.report.findings import inspect_folder
from vqa_prep.report.html_file import page_path, write_html
from vqa_prep.report.pictures import FRAME, add_photos
from vqa_prep.report.survey import count_regions
from vqa_prep.report.trees import NODE_HEIGHT
from vqa_prep.report.wording import Finding
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, read_manifest

NAME = "report.html"
# Matches the ids and file names in a set-aside reason. Blanking them lets like reasons be counted.
_PARTICULAR = re.compile(r"(?<!\S)\S*?(?:[\d/]|\.\w)\S*")


@dataclass(frozen=True)
class Written:
    """The report's file, and the findings for the command to print."""

    path: Path
    bytes: int
    findings: list[Finding]


def write_report(
    folder: Folder | files.Location,
    target: files.Location | None = None,
    *,
    images: files.Location | None = None,
    examples: int = limits.EXAMPLES,
    seed: int = 0,
    overwrite: bool = False,
) -> Written:
    """Write a folder's report to `target`.

    By default it goes into the folder or, if that is a URL, into the working directory.
    """
    prepared = folder if isinstance(folder, Folder) else Folder(folder)
    manifest = read_manifest(prepared)
    place = files.absolute(target or (prepared.root if prepared.is_local else "."))
    path = page_path("report", f"{place}/{NAME}" if Path(place).is_dir() else place, overwrite)
    context = _gather(
        prepared, manifest, files.absolute(images) if images else None, examples, seed
    )
    script = resources.files("vqa_prep.report").joinpath("search.js").read_text("utf-8")
    context |= {
        "histogram": charts.histogram,
        "median": lambda counts: statistics.median_low(counts.elements()),
        "limits": limits,
        "FRAME": FRAME,
        "NODE_HEIGHT": NODE_HEIGHT,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    write_html(
        path, "report", "report/page.html", context, percent=charts.percent, size=format_bytes
    )
    return Written(path, path.stat().st_size, context["findings"])


def _gather(
    folder: Folder, manifest: Manifest, images: str | None, examples: int, seed: int
) -> dict[str, Any]:
    """Return the values that the page's templates show."""
    seen = inspect_folder(folder, manifest, images, examples, seed)
    survey, pictures, vocabulary = seen.survey, seen.pictures, seen.vocabulary
    pairs = [pair for finding in seen.findings for pair in finding.pairs] if examples else []
    unreachable = add_photos([row["picture"] for pair in pairs for row in pair] + pictures, images)
    missing = {word for word, _ in manifest.stages.get("tokens", {}).get("missing_words", ())}
    reasons = Counter(_PARTICULAR.sub("…", record.reason) for record in manifest.set_aside)
    return {
        "name": folder.root.rpartition("/")[2],
        "root": folder.root,
        "manifest": manifest,
        "splits": dict(list(manifest.splits.items())[: limits.SPLITS]),
        "questions": sum(split["rows"] for split in manifest.splits.values()),
        "survey": survey,
        "region_counts": count_regions(folder, manifest),
        "blind": blind_scores(folder, manifest),
        "vocabulary": vocabulary,
        "pictures": pictures,
        "unreachable": unreachable,
        "cards": [make_card(row, vocabulary, missing) for row in survey.examples],
        "findings": seen.findings,
        "quotes_data": examples > 0,
        "reasons": reasons.most_common(8),
    }
