"""The commands that look at a prepared folder: `status`, `verify` and `report`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from vqa_prep.cli import options
from vqa_prep.cli.summary import print_manifest, print_set_aside, print_table, printable
from vqa_prep.core.logs import log
from vqa_prep.core.progress import format_bytes
from vqa_prep.report.limits import EXAMPLES, MAX_EXAMPLES


def status(folder: options.PreparedFolder, as_json: options.Json = False) -> None:
    """Show each stage's progress, even while a job is running."""
    from vqa_prep.jobs.stages import unit_of
    from vqa_prep.jobs.status import read_status
    from vqa_prep.store.folder import Folder

    found = read_status(Folder(folder))
    if as_json:
        manifest = found.manifest.to_json() if found.manifest else None
        print(json.dumps(asdict(found) | {"manifest": manifest}, indent=1))
    elif found.finished and found.manifest:
        print(f"{folder} is finished.\n")
        print_manifest(found.manifest)
        print_set_aside(found.manifest.set_aside)
    else:
        earlier = " Its last finished state can still be read." if found.manifest else ""
        print(f"{folder} is unfinished.{earlier}\n")
        rows = [
            [s.stage, unit_of(s.stage), f"{s.rows_done:,}/{s.rows:,}",
             f"{s.rows_done / max(s.rows, 1):.0%}", f"{s.shards_done:,}/{s.shards:,}",
             str(s.shards_running)]
            for s in found.stages
        ]  # fmt: skip
        if rows:
            print_table([["stage", "of", "done", "", "shards", "in flight"], *rows], left=2)
            print()
        if found.idle_seconds is not None:
            print(f"A worker last reported {found.idle_seconds:,.0f} s ago.")
        print("If no job is running, the command that began it will finish it.")


def verify(folder: options.PreparedFolder) -> None:
    """Check a folder for damage: each file's hash and rows, and each question's link to regions."""
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.verify import verify

    manifest, faults = verify(Folder(folder))
    for path, fault in faults.items():
        print(f"{path}: {fault}")
    if faults:
        log.info(
            f"Damaged: {len(faults):,} of {len(manifest.files):,} files. Run the command that made "
            f"{folder} again; it rebuilds only these."
        )
        raise typer.Exit(1)
    size = format_bytes(sum(entry.bytes for entry in manifest.files))
    print(f"{folder} is whole: {len(manifest.files):,} files, {size}.")


def report(
    folder: options.PreparedFolder,
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="FILE", help="The page to write; by default, DIR/report.html."
        ),
    ] = None,
    images: Annotated[
        str | None,
        Option(
            "--images", metavar="IMAGES", help="The folder or zip of images, if they have moved."
        ),
    ] = None,
    examples: Annotated[
        int, Option(metavar="N", min=0, max=MAX_EXAMPLES, help="How many examples to show.")
    ] = EXAMPLES,
    seed: Annotated[int, Option(metavar="N", min=0, help="Another seed draws other examples.")] = 0,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace FILE even if it is not a report.")
    ] = False,
) -> None:
    """Write an offline HTML page with a folder's statistics, likely problems and examples."""
    from vqa_prep.report.page import write_report

    written = write_report(
        folder, output, images=images, examples=examples, seed=seed, overwrite=overwrite
    )
    for finding in written.findings:
        print(printable(f"Finding: {finding.title}"))
    print(f"Wrote {written.path} ({format_bytes(written.bytes)}).")
