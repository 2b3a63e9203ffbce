"""The `search` command."""

import json
from typing import Annotated

from typer import Argument, Option

from vqa_prep import api
from vqa_prep.cli.models import Replace
from vqa_prep.cli.options import Json
from vqa_prep.cli.summary import print_table, printable
from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted


def search(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A folder that was made with the open-vocab detector.")
    ],
    query: Annotated[
        str, Argument(metavar="QUERY", help="A query, or a yes/no question in English.")
    ],
    top: Annotated[int, Option(metavar="N", min=1, help="How many pictures to list.")] = 20,
    as_json: Json = False,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a page of the hits, with their boxes.")
    ] = None,
    overwrite: Replace = False,
) -> None:
    """Rank a folder's pictures by the probability that a query holds. It needs no training."""
    ranking = api.search_folder(folder, query, top, html, overwrite)
    if as_json:
        print(json.dumps(ranking.records()))
        return
    shown = "{:6.1%}" if ranking.calibrated else "{:.3f}"
    print_table([[shown.format(h.probability), printable(h.name)] for h in ranking.hits], left=2)
    likely = f", {ranking.likely:,} above 50%" * ranking.calibrated
    print(
        f"{printable(ranking.query)}: {counted(ranking.pictures, 'pictures')}{likely}.", flush=True
    )
    if html:
        log.info(f"Open {html} in a browser to see the boxes.")
