"""The `import` and `export` commands."""

from typing import TYPE_CHECKING, Annotated, get_args

import typer
from typer import Argument, Option

from vqa_prep.cli import options
from vqa_prep.cli.summary import print_manifest, print_set_aside, printable
from vqa_prep.core.progress import counted, format_bytes
from vqa_prep.interop.formats import EXPORTS, ExportOptions, ImportFormat

if TYPE_CHECKING:
    from vqa_prep.interop.trainers.advice import Advice

_FILES_SHOWN = 20


def import_(
    format: Annotated[
        ImportFormat,
        Argument(metavar="FORMAT", help=f"One of {', '.join(get_args(ImportFormat))}."),
    ],
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A feature file, a folder of them, or a zip of TSVs.")
    ],
    output: options.Output,
    labels: Annotated[
        str | None,
        Option(
            metavar="DIR|FILE",
            help="The labels' names: a folder with objects_vocab.txt, or VinVL's JSON label map.",
        ),
    ] = None,
    shard_size: Annotated[
        int | None, Option(metavar="N", min=1, help="At most this many images in a shard.")
    ] = None,
) -> None:
    """Bring published region features into a folder, bit for bit."""
    from vqa_prep.interop.importing import import_features

    result = import_features(format, source, output, labels=labels, shard_size=shard_size)
    print_manifest(result.manifest)
    done = f"Added {counted(result.added, 'images')} to" if result.added else "No new images for"
    print(f"\n{done} {output}.")
    if result.repeats:
        print(f"Skipped {counted(result.repeats, 'exact repeats')} of earlier rows.")
    if result.set_aside:
        print_set_aside(result.set_aside)
        raise typer.Exit(1)


def export(
    format: Annotated[
        str,
        Argument(
            metavar="FORMAT",
            help=f"One of {', '.join(EXPORTS)}.",
            autocompletion=lambda: list(EXPORTS),
        ),
    ],
    folder: options.PreparedFolder,
    output: Annotated[
        str,
        Option(
            "-o",
            "--output",
            metavar="TARGET",
            help="The trainer's data folder. anderson-tsv and lxmert can also write one FILE.tsv.",
        ),
    ],
    splits: Annotated[
        str, Option(metavar="A,B=C", help="Only these splits; B=C writes B under the name C.")
    ] = "",
    any_width: Annotated[
        bool, Option("--any-width", help="Allow features whose width is not 2048.")
    ] = False,
    adaptive: Annotated[
        bool | None,
        Option(
            "--adaptive/--fixed",
            help="For ban: BAN's own files (the default), or hengyuan-hu's with 36 boxes.",
        ),
    ] = None,
    glove: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="For ban: word vectors; by default, the folder's."),
    ] = None,
    minival: Annotated[
        str | None,
        Option(metavar="FILE", help="For lxmert: validate on the images of this minival.json."),
    ] = None,
    shard_size: Annotated[
        int | None,
        Option(metavar="N", min=1, help="For webdataset: how many images go in one tar file."),
    ] = None,
    images: Annotated[
        bool | None,
        Option(
            "--images/--no-images",
            help="For webdataset: include the pictures. By default, only if there are no regions.",
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="For hf and llava: what the model is asked, with {question} in it. By default, "
            "the question and a request for a short answer.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files even if no export wrote them.")
    ] = False,
) -> None:
    """Write the files that another trainer loads: pictures and conversations, or features."""
    from vqa_prep.interop.exporting import export_folder

    settings = ExportOptions(
        splits=tuple(splits.replace(",", " ").split()),
        any_width=any_width,
        adaptive=adaptive,
        minival=minival,
        shard_size=shard_size,
        glove=glove,
        images=images,
        prompt=prompt,
    )
    result = export_folder(format, folder, output, settings, overwrite=overwrite)
    counts = {"images": result.images, "questions": result.questions}
    what = " and ".join(counted(count, unit) for unit, count in counts.items() if count)
    print(f"Exported {what or 'the answers'} to {result.root} ({format_bytes(result.bytes)}):")
    for line in _listing(result.names):
        print(f"  {printable(line)}")
    if result.advice:
        _print_advice(result.advice)


def _print_advice(advice: "Advice") -> None:
    for note in advice.notes:
        print(f"\n{printable(note)}")
    steps = {advice.title: advice.train}
    if advice.evaluate:
        steps["Then score it on val"] = [*advice.predict, advice.evaluate]
    for title, commands in steps.items():
        print(f"\n{title}:", *(f"    {printable(command)}" for command in commands), sep="\n")


def _listing(names: list[str]) -> list[str]:
    """List the files, but only count those of a folder that has many."""
    folders: dict[str, list[str]] = {}
    for name in sorted(name for name in names if not name.endswith("/.keep")):
        folder = "val_as_test" if name.startswith("val_as_test/") else name.rpartition("/")[0]
        folders.setdefault(folder, []).append(name)
    lines = []
    for folder, held in folders.items():
        many = len(held) > _FILES_SHOWN or folder == "val_as_test"
        lines += [f"{folder or '.'}/ ({len(held):,} files)"] if many else held
    return lines
