"""The functions of `import vqa_prep`, which the commands call too.

Each imports what it needs when it is called, so that the light install can import this module.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa_prep.core import files, globs, urls
from vqa_prep.core.errors import UsageError, VqaPrepError, explained
from vqa_prep.core.files import Location
from vqa_prep.core.logs import IN_SUMMARY, log
from vqa_prep.core.records import Regions
from vqa_prep.core.settings import as_names, build, reject_unknown, without_none
from vqa_prep.core.split_names import choose_split
from vqa_prep.pipelines.options import PrepareResult, RunOptions

if TYPE_CHECKING:
    from vqa_prep.interop.exporting import Exported
    from vqa_prep.jobs.request import Request
    from vqa_prep.layouts.lay_out import QuestionLayout
    from vqa_prep.retrieval.ranking import Ranking
    from vqa_prep.store.reader import Examples

# Keywords that are short for a setting.
_READING = {
    "input_format": "input.format",
    **{f"{role}_column": f"input.{role}_column" for role in ("image", "question", "answer", "id")},
    **{name: f"input.{name}" for name in ("split_column", "encoding", "val_fraction", "split_by")},
    **{name: f"input.{name}" for name in ("where", "keep", "limit")},
}
_SHORTHANDS = _READING | {"device": "regions.device", "metric": "answers.metric"}


def prepare(
    source: Any,
    output: Location,
    *,
    images: Location | None = None,
    annotations: Location | None = None,
    split: str | None = None,
    data: Location | None = None,
    splits: str | Sequence[str] | None = None,
    subset: str | None = None,
    stages: str | Sequence[str] | None = None,
    exclude: Location | Sequence[Location] | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> PrepareResult:
    """Turn images, questions and answers into a folder of shards, as `vqa-prep prepare` does.

        result = prepare("qa.csv", "out", images="photos", settings={"regions.detector": "detr"})

    `source` is a file of questions, a glob or a list of files; a Hugging Face dataset's folder, a
    Dataset or a DataFrame; a prepared folder; or a config: a TOML file, or a shipped one such as
    "vqa2". `settings` are those of `--set`. `exclude` is one OTHER of `--exclude`, or a list.
    Every other option is a keyword too, such as `val_fraction=0.2`,
    `where={"q_lang": "en"}`, `device="cpu"`, `workers=4` or `overwrite=True`.

    Bad records are listed in `result.set_aside`. Anything else that is wrong raises VqaPrepError.
    """
    from vqa_prep.datasets.in_memory import is_table, named_tables
    from vqa_prep.jobs.config import frame_settings, prepare_request
    from vqa_prep.jobs.frames import store_table
    from vqa_prep.jobs.job import Job, load_job
    from vqa_prep.store.folder import Folder

    changes, running = sort_options(settings, options)
    with explained(), tempfile.TemporaryDirectory() as nowhere:
        folder = Folder(output)
        earlier = Job() if running.overwrite and not running.keep_rest else load_job(folder)
        stored = earlier.stages.get("regions")
        targets: Sequence[str] | Mapping[str, str]
        if is_table(source):
            home = Folder(nowhere) if running.dry_run else folder
            targets = {
                name: store_table(home, name, table, frame_settings(name, earlier, changes))
                for name, table in named_tables(source, split).items()
            }
        else:
            targets = _locations(source)
        request = prepare_request(
            targets,
            data=_location(data) if data else None,
            paths={"images": images, "annotations": annotations},
            split=split,
            splits=as_names(splits),
            subset=subset,
            stages=as_names(stages),
            changes=changes,
            borrowing=bool(stored and stored.settings.get("from")),
        )
        others = tuple(_locations(exclude)) if exclude or exclude == "" else ()
        return _launch(replace(request, exclude=others), output, running)


def prepare_stage(
    source: Sequence[str],
    output: str,
    stage: str,
    split: str | None,
    subset: str | None,
    **options: Any,
) -> PrepareResult:
    """Run one stage into a folder, as its own command does. Bare options are its settings."""
    from vqa_prep.jobs.config import stage_request

    changes, running = sort_options(options.pop("settings"), options, stage)
    request = stage_request(stage, _locations(source), split, subset, changes)
    return _launch(request, output, running)


def _launch(request: Request, output: Location, options: RunOptions) -> PrepareResult:
    """Run a request, and pass on its notes about the input."""
    from vqa_prep.pipelines.launch import launch

    # A folder that is its own source would otherwise lose what it is to be copied from.
    is_in_place = request.template == files.absolute(output)
    request = replace(request, keep_rest=options.keep_rest or is_in_place, is_in_place=is_in_place)
    for note in request.notes:
        log.warning(note, extra=IN_SUMMARY)
    return replace(launch(request, output, options), notes=list(request.notes))


def load(folder: Location, split: str, *, regions: bool = True, images: bool = False) -> Examples:
    """Open one split of a prepared folder, as a map-style dataset of dicts of numpy arrays.

    row = load("out", "train")[0]
    row["question"], row["features"].shape

    With `images=True`, each row also has its `image`: a PIL image, upright and RGB.
    """
    from vqa_prep.store.reader import Examples

    with explained():
        return Examples(folder, split, regions=regions, images=images)


def export(
    format: str,
    folder: Location,
    output: Location,
    *,
    splits: str | Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Exported:
    """Write a prepared folder as the files that another trainer loads, as `vqa-prep export` does.

        export("hf", "out", "sft", prompt="Answer briefly: {question}")

    The other keywords are the command's options. The result has the counts of `images` and
    `questions`, and in `advice` the commands that train on the export and score the model.
    """
    from vqa_prep.interop.exporting import export_folder
    from vqa_prep.interop.formats import ExportOptions

    chosen = build(ExportOptions, without_none(options) | {"splits": as_names(splits)})
    with explained():
        places = _location(folder), _location(output)
        return export_folder(format, *places, chosen, overwrite=overwrite)


def lay_out(
    questions: Iterable[str],
    *,
    with_parse: bool = False,
    workers: int | None = None,
    shard_size: int | None = None,
    **settings: Any,
) -> list[QuestionLayout]:
    """Return each question's query and module layout, in order.

        lay_out(["What color is the truck?"], detail="full")[0].query    # "color(truck)"

    The other keywords are the settings of `vqa-prep layouts`: `parser`, `detail` and `roots`. A
    question that is too long to parse gets no content, and its `refused` says why.
    """
    from vqa_prep.layouts.lay_out import lay_out_in_parallel
    from vqa_prep.layouts.settings import LayoutSettings

    texts = list(questions)
    if isinstance(questions, str) or not all(isinstance(text, str) for text in texts):
        raise UsageError('lay_out takes a list of texts, such as ["What color is the truck?"].')
    chosen = build(LayoutSettings, without_none(settings), "layouts")
    run = build(RunOptions, {"workers": workers, "shard_size": shard_size})
    return lay_out_in_parallel(texts, chosen, with_parse, run.workers, run.shard_size)


def extract(images: Iterable[Any], **settings: Any) -> Iterator[Regions]:
    """Yield the regions of each image, in order.

        for regions in extract(["a.jpg", pil_image, jpeg_bytes], detector="detr"):
            regions.boxes, regions.features

    An image is a path, a URL, a file's bytes, a PIL image or an RGB array. The keywords are the
    options of `vqa-prep regions`; `dtype` is float32 here unless you give it. An image that cannot
    be used raises VqaPrepError. The latest model stays loaded for the next call.
    """
    from vqa_prep.regions.in_memory import extract_images, region_stage
    from vqa_prep.regions.worker import cached_detector

    if isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
        raise UsageError('extract takes a list of images, such as ["a.jpg"].')
    stage = region_stage({"dtype": "float32"} | without_none(settings))
    results = extract_images(cached_detector(stage.resolve()), images, stage.settings.dtype)

    def checked(name: str, found: Regions | VqaPrepError) -> Regions:
        if isinstance(found, VqaPrepError):
            raise type(found)(f"{name}: {found}")
        return found

    return (checked(*result) for result in results)


def evaluate(
    predictions: Any,
    annotations: Any = None,
    *,
    split: str | None = None,
    subset: str | None = None,
    by: str | Sequence[str] | None = None,
    metric: str | None = None,
    normalize: str | None = None,
    prediction_column: str | None = None,
    verbatim: bool = False,
    versus: Any = None,
    questions: Location | None = None,
    html: Location | None = None,
    images: Location | None = None,
    overwrite: bool = False,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score predictions by the dataset's own metric. Return what `evaluate --json` prints.

        evaluate("predictions.json", "qa.csv")["overall"]
        evaluate({7: "red", 8: "yes"}, "out", split="val")
        evaluate("new.xlsx", versus="old.xlsx", by="category", html="errors.html")

    `predictions` and `versus` are each a file, a list or a DataFrame of records, or a dict from
    question id to answer. `annotations` is a prepared folder, or anything with answers that
    `prepare` reads; leave it out if the predictions hold the right answers too.
    """
    from vqa_prep.answers.settings import AnswerSettings
    from vqa_prep.datasets.for_scoring import ForScoring
    from vqa_prep.datasets.in_memory import is_table, named_tables, write_parquet
    from vqa_prep.datasets.selection import where_texts
    from vqa_prep.evaluation.evaluate import Options
    from vqa_prep.evaluation.evaluate import evaluate as score

    reject_unknown(options, _READING)
    reading = {k.removeprefix("input."): v for k, v in sort_options(settings, options)[0].items()}
    rules = build(AnswerSettings, {"normalize": normalize, "metric": metric})
    if "where" in reading:
        reading["where"] = where_texts(reading["where"])
    paths = {"questions": questions, "html": html, "images": images}
    chosen = Options(
        split=split,
        subset=subset,
        by=tuple(dict.fromkeys(as_names(by))),
        metric=rules.metric,
        normalize=rules.normalize,
        prediction_column=prediction_column,
        verbatim=verbatim,
        overwrite=overwrite,
        **{name: _location(path) for name, path in without_none(paths).items()},
    )
    with explained(), tempfile.TemporaryDirectory() as scratch:
        if annotations is predictions:
            annotations = None
        if annotations is not None and is_table(annotations):
            tables = named_tables(annotations, None if isinstance(annotations, Mapping) else split)
            name = choose_split(tables, split, "The dataset")
            write_parquet(tables[name], annotations := Path(scratch, "table.parquet"))
        return score(
            _predictions(predictions),
            None if annotations is None else _joined(annotations),
            build(ForScoring, reading, "input"),
            chosen,
            None if versus is None else _predictions(versus),
        )


def copies(
    first: Location,
    second: Location | None = None,
    *,
    html: Location | None = None,
    overwrite: bool = False,
) -> list[list[str]]:
    """Return the groups of pictures that are copies of one another, as `copies --json` prints.

        copies("photos")    # [["cat.jpg", "small/cat.png"]]

    Each place is a prepared folder, or a folder or zip of pictures. With `second`, only the groups
    with a picture from each are returned. `html` names a page to write, which shows them.
    """
    from vqa_prep.overlap.groups import find_copies

    other, page = (None if each is None else _location(each) for each in (second, html))
    with explained():
        return find_copies(_location(first), other, page, overwrite).names()


def search(
    folder: Location,
    query: str,
    *,
    top: int | None = 20,
    html: Location | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Rank an open-vocab folder's pictures by a query. Return what `search --json` prints.

        search("out", "IS(dog) AND NOT(IS(person))", top=5)[0]["image"]

    `query` may be a yes/no question in English, and `top=None` gives every picture. The text
    encoders, if a word needs them, stay loaded for the next call.
    """
    return search_folder(folder, query, top, html, overwrite).records()


def search_folder(
    folder: Location, query: str, top: int | None, html: Location | None, overwrite: bool
) -> Ranking:
    """Search a folder, write the page if one is named, and return the whole result."""
    from vqa_prep.report.html_file import page_path
    from vqa_prep.retrieval import page, ranking

    with explained():
        path = page_path("search", _location(html), overwrite) if html else None
        found = ranking.rank(_location(folder), query, top)
        if path:
            page.write_page(path, found)
    return found


def _predictions(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return _location(given)
    return given.to_dict("records") if hasattr(given, "iloc") else given


def _joined(source: Any) -> str:
    places = _locations(source)
    return globs.join([*map(files.absolute, places)]) if len(places) > 1 else places[0]


def _locations(source: Any) -> list[str]:
    return [*map(_location, source if isinstance(source, list | tuple) and source else [source])]


def _location(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"A path or a URL is needed, not a {type(location).__name__}.")
    return urls.hide(os.path.expanduser(location))


def sort_options(
    settings: Mapping[str, Any] | None, options: Mapping[str, Any], stage: str | None = None
) -> tuple[dict[str, Any], RunOptions]:
    """Return the settings as SECTION.KEY values, and the options that say how to run."""
    running = [each.name for each in fields(RunOptions)]
    if stage is None:
        reject_unknown(options, [*_SHORTHANDS, *running])
    given = without_none(options)
    changes = {_SHORTHANDS.get(name, name): v for name, v in given.items() if name not in running}
    for key, value in (settings or {}).items():
        is_section = isinstance(value, Mapping) and "." not in key
        changes |= {f"{key}.{k}": v for k, v in value.items()} if is_section else {key: value}
    changes = {k if "." in k or not stage else f"{stage}.{k}": v for k, v in changes.items()}
    return without_none(changes), build(RunOptions, {k: given[k] for k in running if k in given})
