"""The `download` command."""

import shlex
from typing import Annotated

from typer import Argument, Option

from vqa_prep.core.logs import log
from vqa_prep.core.progress import format_bytes


def download(
    name: Annotated[str, Argument(metavar="NAME", help="The dataset: vqa2, vqa1 or okvqa.")],
    root: Annotated[
        str, Option("-o", "--output", metavar="ROOT", help="The folder to download into.")
    ],
    splits: Annotated[str, Option(metavar="A,B", help="Fetch only these splits.")] = "",
    no_images: Annotated[
        bool, Option("--no-images", help="Fetch only questions and answers.")
    ] = False,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Fetch the files from here, not the official sites.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the URLs.")] = False,
) -> None:
    """Fetch a dataset's official zips, which `prepare` reads as they are. Rerun it to resume."""
    from vqa_prep.datasets import download as job

    chosen = splits.replace(",", " ").split()
    urls = job.plan(name, chosen, images=not no_images, mirror=mirror)
    if dry_run:
        print("\n".join(urls.values()))
        return
    paths = job.download(urls, root)
    print("\n".join(map(str, paths)))
    command = ["vqa-prep", "prepare", name, "--data", root, "-o", "out"]
    command += ["--splits", ",".join(chosen)] if chosen else []
    command += ["--stages", "tokens,layouts,answers"] if no_images else []
    size = format_bytes(sum(path.stat().st_size for path in paths))
    log.info(f"{size} in all. Next: {shlex.join(command)}")
