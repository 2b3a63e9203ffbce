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

import jinja2

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.progress import format_bytes
from vqa_prep.core.version import __version__
from vqa_prep.report import charts, limits
from vqa_prep.report.blind import blind_scores
from vqa_prep.report.cards import make_card
from vqa_prep.report.findings import inspect_folder
from vqa_prep.report.pictures import FRAME, add_photos
from vqa_prep.report.survey import count_regions
from vqa_prep.report.trees import NODE_HEIGHT
from vqa_prep.report.wording import Finding
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest, read_manifest

NAME = "report.html"
_MARK = b'<meta name="generator" content="vqa-prep'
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
    path = _choose_path(prepared, target, overwrite)
    context = _gather(
        prepared, manifest, files.absolute(images) if images else None, examples, seed
    )
    content = _render(context).encode(errors="replace")
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(content)
    return Written(path, len(content), context["findings"])


def _choose_path(folder: Folder, target: files.Location | None, overwrite: bool) -> Path:
    location = files.absolute(target or (folder.root if folder.is_local else "."))
    if files.is_url(location):
        raise UsageError(f"-o {target}: give a local file, which a browser can open.")
    path = Path(location) / NAME if Path(location).is_dir() else Path(location)
    if not overwrite:
        files.refuse_foreign(path, _MARK, "is not a report")
    return path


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


def _render(context: dict[str, Any]) -> str:
    assets = resources.files("vqa_prep.report")
    script = assets.joinpath("search.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vqa_prep.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clip": limits.clip,
        "count": "{:,}".format,
        "percent": charts.percent,
        "size": format_bytes,
    }
    environment.globals |= {
        "histogram": charts.histogram,
        "median": lambda counts: statistics.median_low(counts.elements()),
        "limits": limits,
        "FRAME": FRAME,
        "NODE_HEIGHT": NODE_HEIGHT,
    }
    return environment.get_template("page.html").render(
        context,
        version=__version__,
        style=assets.joinpath("style.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
