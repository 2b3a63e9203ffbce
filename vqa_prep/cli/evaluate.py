"""The `evaluate` command, and how it prints its result."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from vqa_prep import api
from vqa_prep.cli import options
from vqa_prep.cli.running import Reading
from vqa_prep.cli.summary import printable
from vqa_prep.core.settings import parse_assignments

_MOST_DIFFERENT = 5  # groups shown by --versus


def evaluate(
    predictions: Annotated[
        str,
        Argument(
            metavar="PREDICTIONS",
            help="A table of a model's replies: JSON, CSV, a workbook, Parquet or lmms-eval's log.",
        ),
    ],
    reading: Reading,
    annotations: Annotated[
        str | None,
        Argument(
            metavar="ANNOTATIONS",
            help="A file with the right answers, or a prepared folder. Leave it out if PREDICTIONS "
            "holds them too.",
        ),
    ] = None,
    as_json: options.Json = False,
    normalize: options.Normalize = None,
    metric: options.Metric = None,
    prediction_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of PREDICTIONS with the model's answers."),
    ] = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Score each reply as typed, as the official scripts do.")
    ] = False,
    versus: Annotated[
        str | None,
        Option(metavar="OTHER", help="Compare with another model's predictions."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Also score each value of this column or, with `module`, each kind of question; "
            "may be repeated.",
        ),
    ] = None,
    questions: Annotated[
        str | None,
        Option(metavar="FILE", help="The questions, if ANNOTATIONS has only their answers."),
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a page of the scores and the errors.")
    ] = None,
    images: Annotated[
        str | None, Option(metavar="PATH", help="A folder or zip with the pictures for that page.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let --html replace a file that is no such page.")
    ] = False,
    changes: options.Set = None,
) -> None:
    """Score a model's replies by the dataset's own metric, and show where they fail."""
    result = api.evaluate(
        predictions,
        annotations,
        by=",".join(by or []),
        metric=metric,
        normalize=normalize,
        prediction_column=prediction_column,
        verbatim=verbatim,
        versus=versus,
        questions=questions,
        html=html,
        images=images,
        overwrite=overwrite,
        settings=parse_assignments(changes or []),
        **vars(reading),
    )
    if as_json:
        print(json.dumps(result, indent=2))
        return
    lines = [*_overall(result), *_groups(result)]
    if "versus" in result:
        lines += _versus(result["versus"], versus)
    if html:
        lines += ["", f"Wrote {html}."]
    print("\n".join(map(printable, lines)))


def _overall(result: dict[str, Any]) -> Iterator[str]:
    unscored = f"; {result['unscored']:,} more are not scored" if result["unscored"] else ""
    yield f"{result['metric'][0].upper()}{result['metric'][1:]}: {result['overall']:.2f}"
    yield f"95% interval: {_range(result)}."
    yield f"Questions: {result['questions']:,}{unscored}. Answer rule: {result['normalize']}."
    yield f"Predictions: the column {result['prediction_column']!r}."
    yield from _reading(result)
    if result["set_aside"]:
        example = f" The first: {first}." if (first := result["set_aside_example"]) else ""
        yield f"Set aside as bad records, and counted as wrong: {result['set_aside']:,}.{example}"


def _reading(result: dict[str, Any]) -> Iterator[str]:
    if result["verbatim"] != result["overall"]:
        yield f"Verbatim, with the replies as they were typed: {result['verbatim']:.2f}."
    if result["unread"]:
        example = f", such as {shown!r}" if (shown := result["unread_example"]) else ", all empty"
        yield f"Replies that gave no answer: {result['unread']:,}{example}."


def _groups(result: dict[str, Any]) -> Iterator[str]:
    """Yield a table for each way to group. One by type that repeats an earlier one is left out."""
    shown = []
    for name, groups in result["groups"].items():
        if groups and (groups not in shown or not name.endswith("_type")):
            shown.append(groups)
            title = f"By {name.replace('_', ' ')}"
            width = max(len(title) - 2, *map(len, groups))
            yield ""
            yield f"{title:<{width + 2}}   score  questions  95% interval"
            for value, each in groups.items():
                figures = f"{each['overall']:6.2f}  {each['questions']:9,}  {_range(each)}"
                yield f"  {value:<{width}}  {figures}"


def _versus(versus: dict[str, Any], name: str | None) -> Iterator[str]:
    yield from ("", f"Versus {name}: {versus['overall']:.2f}")
    yield from _reading(versus)
    yield f"Difference: {versus['difference']:+.2f} (95% interval: {_range(versus)}; {_p(versus)})."
    yield f"Better on {versus['better']:,} questions, and worse on {versus['worse']:,}."
    if groups := [each for each in versus["groups"] if each["difference"]][:_MOST_DIFFERENT]:
        names = [f"{each['by']} {each['value']}" for each in groups]
        width = max(16, *map(len, names))
        yield from ("", f"{'They differ most':<{width + 2}}  difference  questions  95% interval")
        for label, each in zip(names, groups, strict=True):
            figures = f"{each['difference']:+10.2f}  {each['questions']:9,}  {_range(each)}"
            yield f"  {label:<{width}}  {figures}"


def _range(figures: dict[str, Any]) -> str:
    return "{:.2f} to {:.2f}".format(*figures["interval"])


def _p(figures: dict[str, Any]) -> str:
    return "p < 0.0001" if figures["p"] < 0.0001 else f"p = {figures['p']:.2g}"
