"""The `evaluate` command, and how it prints its result."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from vqa_prep import api
from vqa_prep.cli import options
from vqa_prep.cli.running import Reading
from vqa_prep.cli.summary import printable
from vqa_prep.core.settings import parse_assignments


def evaluate(
    predictions: Annotated[
        str,
        Argument(
            metavar="PREDICTIONS",
            help="A JSON or CSV file with a question_id and an answer for each question.",
        ),
    ],
    annotations: Annotated[
        str,
        Argument(
            metavar="ANNOTATIONS", help="A file with the right answers, or a prepared folder."
        ),
    ],
    reading: Reading,
    as_json: options.Json = False,
    normalize: options.Normalize = None,
    metric: options.Metric = None,
    prediction_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of PREDICTIONS with the model's answers."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also score each value of this column; may be repeated."),
    ] = None,
    changes: options.Set = None,
) -> None:
    """Score predictions by the dataset's own metric, overall and by type."""
    result = api.evaluate(
        predictions,
        annotations,
        by=",".join(by or []),
        metric=metric,
        normalize=normalize,
        prediction_column=prediction_column,
        settings=parse_assignments(changes or []),
        **vars(reading),
    )
    print(json.dumps(result, indent=2) if as_json else _describe(result))


def _describe(result: dict[str, Any]) -> str:
    """Return the scores as text. A table by type that repeats an earlier one is left out."""
    unscored = f"; {result['unscored']:,} more are not scored" if result["unscored"] else ""
    lines = [
        f"{result['metric'][0].upper()}{result['metric'][1:]}: {result['overall']:.2f}",
        f"Questions: {result['questions']:,}{unscored}. Answer rule: {result['normalize']}.",
        f"Predictions: the column {result['prediction_column']!r}.",
    ]
    if result["set_aside"]:
        lines.append(f"Set aside as bad records, and counted as wrong: {result['set_aside']:,}.")
    shown = []
    for key, scores in result.items():
        if key.startswith("per_") and scores and (scores not in shown or not key.endswith("_type")):
            shown.append(scores)
            width, title = max(map(len, scores)), f"By {key[4:].replace('_', ' ')}"
            lines += ["", title, *(f"  {k:<{width}}  {v:6.2f}" for k, v in scores.items())]
    return "\n".join(map(printable, lines))
