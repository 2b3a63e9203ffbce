"""Compose a folder's README.md: the dataset card, by which `datasets.load_dataset` opens it."""

from vqa_prep.core.files import fingerprint
from vqa_prep.store.manifest import Manifest

_PARTS = {
    "examples": "`examples/*.parquet`: one row a question, in input order.",
    "images": "`image_table/*.parquet`: one row a picture. An example's `image_row` counts through "
    "these files in order. Each row's `signature` holds a small thumbnail of its picture.",
    "regions": "`regions/*.h5`: image i has rows `offsets[i]:offsets[i + 1]` of `features` and "
    "`boxes`. An example names its image in `region_file` and `region_row`.",
    "names": "`names/*.h5`: the `object_ids` of the region file of the same name. They index "
    "`vocab/names.json`.",
    "vocab": "`vocab/`: `token_ids` index `words.txt` and `embeddings.npy`, "
    "and `labels` index `answers.json`.",
}


def render_card(manifest: Manifest) -> str:
    """Return the text of the card: each split's files in YAML, and then a short description."""
    # Only names that we made or checked go in here, so nothing needs escaping.
    lines = ["---", "task_categories:", "- visual-question-answering"]
    splits = [split for split in manifest.splits if manifest.example_files(split)]
    if splits:
        # `datasets` caches by the folder's name and this header, so the header follows the rows.
        rows = fingerprint([entry.sha256 for entry in manifest.files if entry.stage == "examples"])
        lines += ["configs:", "- config_name: default", f"  description: examples {rows}"]
        lines += ["  data_files:"]
    for split in splits:
        lines += [f'  - split: "{split}"', "    path:"]
        lines += [f"    - {entry.path}" for entry in manifest.example_files(split)]
    lines += ["---", "", "# Prepared VQA data", ""]
    lines += [f"Made by vqa-prep {manifest.version}. Stages: {', '.join(manifest.stages)}.", ""]
    if splits:
        lines += ["| split | questions |", "|---|---|"]
        lines += [f"| {split} | {manifest.splits[split]['rows']:,} |" for split in splits] + [""]
    present = {entry.stage for entry in manifest.files}
    lines += [f"- {text}" for stage, text in _PARTS.items() if stage in present]
    lines += ["- `manifest.json`: sources, settings, hashes and the records set aside.", ""]
    lines += ["The source data keeps its own licence and credit.", ""]
    return "\n".join(lines)
