"""The functions of `import vqa_prep`, which the commands call too. They import late."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any

from vqa_prep.core import urls
from vqa_prep.core.errors import UsageError, VqaPrepError, explained
from vqa_prep.core.files import Location
from vqa_prep.core.logs import IN_SUMMARY, log
from vqa_prep.core.records import Regions
from vqa_prep.core.settings import as_names, build, reject_unknown, without_none
from vqa_prep.pipelines.options import PrepareResult, RunOptions

if TYPE_CHECKING:
    from vqa_prep.jobs.request import Request
    from vqa_prep.layouts.lay_out import QuestionLayout
    from vqa_prep.store.reader import Examples

# Keywords that are short for a setting.
_READING = {
    "input_format": "input.format",
    **{f"{role}_column": f"input.{role}_column" for role in ("image", "question", "answer", "id")},
    **{name: f"input.{name}" for name in ("split_column", "encoding", "val_fraction", "split_by")},
}
_SHORTHANDS = _READING | {"device": "regions.device", "metric": "answers.metric"}


def prepare(
    source: Location,
    output: Location,
    *,
    images: Location | None = None,
    annotations: Location | None = None,
    split: str | None = None,
    data: Location | None = None,
    splits: str | Sequence[str] | None = None,
    stages: str | Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> PrepareResult:
    """Turn images, questions and answers into a folder of shards, as `vqa-prep prepare` does.

        result = prepare("qa.csv", "out", images="photos", settings={"regions.detector": "detr"})

    `source` is a file of questions, a TOML config, or a shipped config such as "vqa2". `settings`
    are those of `--set`. Every other option is a keyword too, such as `val_fraction=0.2`,
    `answer_column="label"`, `device="cpu"`, `workers=4` or `overwrite=True`.

    Bad records are listed in `result.set_aside`. Anything else that is wrong raises VqaPrepError.
    """
    from vqa_prep.jobs.config import prepare_request
    from vqa_prep.jobs.job import load_job
    from vqa_prep.store.folder import Folder

    changes, running = _sort_options(options, settings)
    with explained():
        stored = None if running.overwrite else load_job(Folder(output)).stages.get("regions")
        request = prepare_request(
            _location(source),
            data=_location(data) if data else None,
            paths={"images": images, "annotations": annotations},
            split=split,
            splits=as_names(splits),
            stages=as_names(stages),
            changes=changes,
            borrowing=bool(stored and stored.settings.get("from")),
        )
        return _run(request, output, running)


def prepare_stage(
    source: Location,
    output: Location,
    *,
    stage: str,
    split: str | None = None,
    settings: Mapping[str, Any],
    **options: Any,
) -> PrepareResult:
    """The same for one stage's own command. A key without a section is that stage's."""
    from vqa_prep.jobs.config import stage_request

    settings = {key if "." in key else f"{stage}.{key}": value for key, value in settings.items()}
    changes, running = _sort_options(options, settings)
    return _run(stage_request(stage, _location(source), split, changes), output, running)


def load(folder: Location, split: str, *, regions: bool = True) -> Examples:
    """Open one split of a prepared folder, as a map-style dataset of dicts of numpy arrays.

    row = load("out", "train")[0]
    row["question"], row["features"].shape
    """
    from vqa_prep.store.reader import Examples

    with explained():
        return Examples(folder, split, regions=regions)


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
    predictions: Location | Iterable[Mapping[str, Any]] | Mapping[Any, str],
    annotations: Location,
    *,
    split: str | None = None,
    metric: str | None = None,
    normalize: str | None = None,
    prediction_column: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score predictions by the dataset's own metric. Return what `evaluate --json` prints.

        evaluate("predictions.json", "qa.csv")["overall"]
        evaluate({7: "red", 8: "yes"}, "out", split="val")

    `predictions` is a file, a list of records as such a file has, or a dict from question id to
    answer. `annotations` is a file with answers, or a prepared folder.
    """
    from vqa_prep.answers.settings import AnswerSettings
    from vqa_prep.datasets.settings import InputSettings
    from vqa_prep.models.evaluate import evaluate as score

    reject_unknown(options, _READING)
    reading = {k.removeprefix("input."): v for k, v in _sort_options(options, settings)[0].items()}
    chosen = build(AnswerSettings, {"normalize": normalize, "metric": metric})
    with explained():
        result = score(
            _location(predictions) if isinstance(predictions, str | os.PathLike) else predictions,
            _location(annotations),
            build(InputSettings, reading, "input"),
            split,
            chosen.normalize,
            chosen.metric,
            prediction_column,
        )
    return asdict(result)


def _location(location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"A path or a URL is needed, not a {type(location).__name__}.")
    return urls.hide(os.path.expanduser(location))


def _sort_options(
    options: Mapping[str, Any], settings: Mapping[str, Any] | None
) -> tuple[dict[str, Any], RunOptions]:
    """Return the settings as SECTION.KEY values, and the options that say how to run."""
    reject_unknown(options, [*_SHORTHANDS, *(each.name for each in fields(RunOptions))])
    given = without_none(options)
    changes = {_SHORTHANDS[name]: given.pop(name) for name in _SHORTHANDS if name in given}
    for key, value in (settings or {}).items():
        is_section = isinstance(value, Mapping) and "." not in key
        changes |= {f"{key}.{k}": v for k, v in value.items()} if is_section else {key: value}
    return without_none(changes), build(RunOptions, given)


def _run(request: Request, output: Location, options: RunOptions) -> PrepareResult:
    from vqa_prep.jobs.estimate import estimate
    from vqa_prep.pipelines.prepare import run_job
    from vqa_prep.pipelines.slurm import run_on_slurm
    from vqa_prep.report.findings import cached_findings
    from vqa_prep.store.folder import Folder

    folder, size = Folder(output), options.shard_size
    request = replace(
        request,
        sources={name: replace(each, shard_size=size) for name, each in request.sources.items()},
        shard_size=size,
        overwrite=options.overwrite,
        allow_missing=options.allow_missing,
    )
    if options.dry_run and not options.slurm:
        return PrepareResult(folder.root, changed=False, estimate=estimate(request, folder))
    result = (run_on_slurm if options.slurm else run_job)(request, folder, options)
    for finding in cached_findings(folder, result.manifest) if result.manifest else ():
        result.findings.append(f"{finding.title}. {finding.advice}")
        log.warning(result.findings[-1], extra=IN_SUMMARY)
    return result
