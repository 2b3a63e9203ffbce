"""The `copies` command, and how it prints its result."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vqa_prep.cli import options
from vqa_prep.cli.summary import printable
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted

if TYPE_CHECKING:
    from vqa_prep.overlap.groups import Copies


def copies(
    first: Annotated[
        str, Argument(metavar="A", help="A prepared folder, or a folder or zip of pictures.")
    ],
    second: Annotated[
        str | None,
        Argument(metavar="B", help="Another: list only the groups with a picture from each."),
    ] = None,
    as_json: options.Json = False,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Also write a page that shows them side by side.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace FILE even if this command did not write it.")
    ] = False,
) -> None:
    """List the pictures that are copies of one another, even if resized or saved again."""
    from vqa_prep.overlap.groups import find_copies

    found = find_copies(first, second, html, overwrite)
    if as_json:
        print(json.dumps(found.names(), indent=1))
    else:
        _print_groups(found)
    if found.page:
        log.info(f"Wrote {found.page}.")


def _print_groups(found: "Copies") -> None:
    """Print each group as a paragraph, and then the totals."""
    is_between = len(found.counts) > 1
    for group in found.groups:
        for label, part in zip(["A  ", "B  "] if is_between else [""], group, strict=True):
            for each in part:
                line = f"{label}{each.name}  {each.width}x{each.height}  {', '.join(each.splits)}"
                print(printable(line.rstrip()))
        print()
    shares = [
        f"{sum(len(group[side]) for group in found.groups):,} of the {counted(count, 'pictures')}"
        for side, count in enumerate(found.counts)
    ]
    held = f"{shares[0]} in A, and {shares[1]} in B" if is_between else shares[0]
    print(f"{counted(len(found.groups), 'groups')} of copies, with {held}.")
