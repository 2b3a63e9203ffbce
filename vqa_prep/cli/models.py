"""The commands train, predict and ask."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqa_prep.cli.options import Device, Json, PreparedFolder, Set
from vqa_prep.cli.summary import printable
from vqa_prep.core.settings import parse_assignments

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
Checkpoint = Annotated[
    str, Option(metavar="NAME", help="Which weights of the run to use: best or last.")
]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace FILE even if this command did not write it.")
]


def train(
    model: Annotated[
        str, Argument(metavar="MODEL", help="The model to train: nmn, hiecoatt or dfaf.")
    ],
    folder: PreparedFolder,
    output: Annotated[Path, Option("-o", "--output", metavar="RUN", help="The folder to write.")],
    assignments: Set = None,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The settings to start from: paper, small, pixels or grounded. By default, those "
            "that suit the folder's detector.",
        ),
    ] = None,
    train_splits: Annotated[
        str, Option(metavar="A,B", help="The splits to learn from; by default, train.")
    ] = "",
    val_split: Annotated[
        str | None, Option(metavar="NAME", help="The split to validate on; by default, val.")
    ] = None,
    device: Device = None,
) -> None:
    """Train a reference model on a prepared folder. The same command resumes it."""
    changes = parse_assignments(assignments or []) | ({"device": device} if device else {})
    from vqa_prep.models import training

    splits = train_splits.replace(",", " ").split()
    trained = training.train(
        model, folder, output, changes, preset=preset, train_splits=splits, val_split=val_split
    )
    if trained:
        print(trained)


def predict(
    run: RunFolder,
    folder: PreparedFolder,
    split: Annotated[str, Option(metavar="NAME", help="The split to answer.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The JSON to write.")],
    checkpoint: Checkpoint = "best",
    device: Device = None,
    overwrite: Replace = False,
) -> None:
    """Answer a split's questions, in the official submission format."""
    from vqa_prep.models.predicting import write_predictions

    print(write_predictions(run, folder, split, output, checkpoint, device or "auto", overwrite))


def ask(
    run: RunFolder,
    image: Annotated[str, Argument(metavar="IMAGE", help="An image file.")],
    question: Annotated[
        str | None, Argument(metavar="QUESTION", help="The question, in English.")
    ] = None,
    query: Annotated[
        str | None,
        Option(
            metavar="QUERY",
            help="For nmn: run this query in place of the question, as in 'is(cat)'.",
        ),
    ] = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE", help="Draw where the model looked, as PNG or JPEG.")
    ] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="How many answers to print.")] = 5,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Name a file that has moved since training, as in regions.weights=FILE.",
        ),
    ] = None,
    checkpoint: Checkpoint = "best",
    device: Device = None,
    overwrite: Replace = False,
    as_json: Json = False,
) -> None:
    """Ask a trained model about one image, and print its likeliest answers."""
    from vqa_prep.models.ask import ask as run_ask

    reply = run_ask(
        run,
        image,
        question,
        query=query,
        top=top,
        picture=picture,
        overwrite=overwrite,
        moved=parse_assignments(assignments or []),
        checkpoint=checkpoint,
        device=device or "auto",
    )
    if as_json:
        answers = [{"answer": answer, "probability": p} for answer, p in reply.answers]
        print(json.dumps({"answers": answers, "layout": reply.layout}))
        return
    width = max(len(printable(answer)) for answer, _ in reply.answers)
    for answer, probability in reply.answers:
        print(f"{printable(answer):<{width}}  {probability:6.1%}")
