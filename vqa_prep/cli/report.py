"""`report`."""

from typing import Annotated

import typer
from typer import Option

from vqa_prep.cli import options
from vqa_prep.cli.summary import printable
from vqa_prep.core.progress import format_bytes
from vqa_prep.report.limits import EXAMPLES, MAX_EXAMPLES


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vqa-prep report out -o report.html")(report)


def report(
    folder: options.PreparedFolder,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="FILE", help="By default, DIR/report.html."),
    ] = None,
    images: Annotated[
        str | None,
        Option("--images", metavar="IMAGES", help="The photographs, if they have moved."),
    ] = None,
    examples: Annotated[
        int, Option(metavar="N", min=0, max=MAX_EXAMPLES, help="How many examples to show.")
    ] = EXAMPLES,
    seed: Annotated[int, Option(metavar="N", min=0, help="Another seed draws other examples.")] = 0,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that is not a report.")
    ] = False,
) -> None:
    """Write one offline HTML page: figures, findings, and examples with their boxes."""
    from vqa_prep.report.page import write_report

    written = write_report(
        folder, output, images=images, examples=examples, seed=seed, overwrite=overwrite
    )
    for finding in written.findings:
        print(printable(f"Finding: {finding.title}"))
    print(f"Wrote {written.path} ({format_bytes(written.bytes)}).")
