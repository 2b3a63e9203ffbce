"""The `compare` command, and how it prints its result."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from vqa_prep.cli import options
from vqa_prep.cli.summary import printable

if TYPE_CHECKING:
    from vqa_prep.interop.compare import Comparison


def compare(
    directory: options.PreparedFolder,
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="A feature TSV, or another prepared folder.")
    ],
    as_json: options.Json = False,
) -> None:
    """Measure how closely a folder's boxes and features match published ones."""
    from vqa_prep.interop import compare as job

    result = job.compare(directory, reference)
    print(json.dumps(asdict(result), indent=2) if as_json else _describe(result))


def _describe(result: "Comparison") -> str:
    from vqa_prep.interop.compare import MIN_IOU, SAME_PIXELS

    images = f"{result.images:,} compared"
    if result.images_not_in_reference:
        images += f"; {result.images_not_in_reference:,} more are not in the reference"
    if result.images_of_other_size:
        images += f"; {result.images_of_other_size:,} have another size there"
    lines = {
        "Images": images,
        "Boxes": f"{result.boxes:,} here, {result.reference_boxes:,} in the reference",
        "Box agreement": f"{result.box_agreement:.1%} within {SAME_PIXELS} px "
        f"({result.same_boxes:,} boxes); {result.overlap_agreement:.1%} at IoU {MIN_IOU} or more",
        "Feature error": _feature_error(result),
    }
    shares = {"Objects": result.object_agreement, "Attributes": result.attribute_agreement}
    lines |= {k: f"{v:.1%} equal on agreeing boxes" for k, v in shares.items() if v is not None}
    if result.worst_images:
        lines["Worst images"] = ", ".join(f"{n} ({share:.0%})" for n, share in result.worst_images)
    return "\n".join(f"{label:<15}{printable(text)}" for label, text in lines.items())


def _feature_error(result: "Comparison") -> str:
    ours, theirs = result.feature_sizes
    if ours != theirs:
        return f"not comparable: {ours} values a box here, {theirs} in the reference"
    if result.feature_error is None:
        return "not comparable: no box agrees"
    levels = ", ".join(f"{name} {value:.1e}" for name, value in result.feature_error.items())
    return f"{levels} (relative L2 on agreeing boxes)"
