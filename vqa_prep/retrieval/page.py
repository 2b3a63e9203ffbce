"""`search --html`: write one offline page of the hits, with the boxes that matched."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.report import limits
from vqa_prep.report.html_file import write_html
from vqa_prep.report.photos import Photos
from vqa_prep.retrieval.blocks import padded
from vqa_prep.retrieval.ranking import Hit, Ranking
from vqa_prep.store.image_table import read_image_table, require_image_table
from vqa_prep.store.region_reader import RegionReader

_COLOURS = 6  # the classes c0 to c5 of the report's style


def write_page(path: Path, ranking: Ranking) -> None:
    """Write the page. It shows as many hits as a report shows examples, at most."""
    folder, manifest, hits = ranking.folder, ranking.manifest, ranking.hits[: limits.MAX_EXAMPLES]
    require_image_table(folder, manifest)
    table = read_image_table(folder, manifest, ["sha256", "source", "name", "taken"])
    rows = {digest: row for row, digest in enumerate(table["sha256"].to_pylist())}
    reader, cards = RegionReader(folder, manifest, with_names=False), []
    with closing(Photos(None, len(hits))) as photos:
        for hit in hits:
            known = table.slice(rows.get(hit.sha256, len(table)), 1).to_pylist()
            places, name = [row["source"] for row in known], known[0]["name"] if known else None
            arrays = reader.read(hit.region_file, hit.region_row)
            cards.append(
                {
                    "hit": hit,
                    "taken": known[0]["taken"] if known else None,
                    "photo": photos.load(places, name, hit.name, hit.sha256),
                    "size": arrays["image_size"].tolist(),
                    "boxes": _boxes(ranking, hit, arrays),
                }
            )
    write_html(path, "search", "retrieval/hits.html", {"ranking": ranking, "cards": cards})


def _boxes(ranking: Ranking, hit: Hit, arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Return the boxes to draw, in percent of the picture: those as likely as the hit, or 50%."""
    boxes = (arrays["boxes"] / np.tile(arrays["image_size"], 2)).astype(np.float32)
    regions = padded(arrays["features"], boxes, np.array([len(boxes)]))
    matches = ranking.scorer.matches(regions, np.array([hit.day]))
    labels = list(dict.fromkeys(match.label for match in matches))
    least = np.clip(0.99 * hit.probability, 0.01, 0.5)
    drawn = dict.fromkeys((m.label, m.region) for m in matches if m.probability >= least)
    return [
        {
            "label": label,
            "colour": labels.index(label) % _COLOURS,
            "edges": [round(100 * edge, 1) for edge in boxes[region].tolist()],
        }
        for label, region in drawn
    ]
