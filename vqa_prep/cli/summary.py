"""Print what a folder holds, what a run did, and what a run would do."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from vqa_prep.core.progress import counted, format_bytes, say

if TYPE_CHECKING:
    from vqa_prep.jobs.estimate import Estimate
    from vqa_prep.pipelines.prepare import Result
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.manifest import Manifest

SET_ASIDE_SHOWN = 10


def printable(text: object) -> str:
    """Keep control characters in users' text from acting on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def print_table(rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns hold text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if number < left else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def print_result(result: Result, folder: Folder, output: str, seconds: float) -> None:
    from vqa_prep.jobs.status import UNITS

    took = f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
    did = ", ".join(
        f"{stage} {counted(rows, UNITS[stage])}" for stage, rows in result.computed.items()
    )
    if result.manifest is None:
        print(f"This share is done in {took}: {did or 'it had nothing to do'}.")
        if result.images_set_aside:
            print(f"Images set aside: {result.images_set_aside:,}.")
        print(f"When all shares are done, run the command without --task to finish {output}.")
        return
    print_manifest(result.manifest)
    _print_findings(folder, result.manifest)
    size = format_bytes(sum(entry.bytes for entry in result.manifest.files))
    if result.changed:
        print(f"\nPrepared {output} ({size}) in {took}." + (f" Computed: {did}." if did else ""))
    else:
        print(f"\n{output} ({size}) is up to date; nothing to do.")
    splits = result.manifest.splits
    apart = [name for name, split in splits.items() if "images" not in split]
    if apart and "regions" in result.manifest.stages:
        print(f"Without regions: {', '.join(apart)}. `prepare QUESTIONS --images` joins them.")
    print_set_aside(result.manifest)


def _print_findings(folder: Folder, manifest: Manifest) -> None:
    from vqa_prep.report.findings import remembered_findings

    for number, finding in enumerate(remembered_findings(folder, manifest)):
        print("\n" * (not number) + printable(f"Finding: {finding.title}. {finding.advice}"))


def _print_inputs(manifest: Manifest) -> None:
    """Say how each input was read, so that a wrong reading shows."""
    from vqa_prep.answers.metrics import TITLES

    answers, rows = manifest.stages.get("answers", {}), []
    for name, split in manifest.splits.items():
        roles = (entry for role, entry in split["sources"].items() if role != "images")
        source = " + ".join(entry["location"].rpartition("/")[2] for entry in roles)
        rule = metric = "-"
        if "answers" in split:
            rule, metric = answers["settings"]["normalize"], TITLES[split["metric"]]
            if split["metric"] == "consensus" and answers.get("answer_lists", "votes") is None:
                metric = TITLES["exact"]  # which it is, while every question has one answer
        rows.append([name, split["format"], rule, metric, printable(source)])
    print_table([["split", "format", "answer rule", "metric", "read from"], *rows], left=5)
    print()


def print_manifest(manifest: Manifest) -> None:
    columns = {
        "questions": lambda s: f"{s['rows']:,}",
        "set aside": lambda s: f"{s['rows_in'] - s['rows']:,}",
        "images": lambda s: f"{s['images']:,}",
        "unknown words": lambda s: _share(s["tokens"]["unknown"], s["tokens"]["tokens"]),
        "answer coverage": lambda s: _share(s["answers"]["covered"], s["answers"]["answered"]),
        "best accuracy": lambda s: f"{s['answers']['best_accuracy']:.1%}",
    }

    def cell(column: str, split: dict[str, Any]) -> str:
        try:
            return columns[column](split)
        except KeyError:  # that stage did not run on this split
            return "-"

    cells = {c: [cell(c, split) for split in manifest.splits.values()] for c in columns}
    shown = {c: v for c, v in cells.items() if c == "questions" or set(v) - {"-", "0"}}
    if manifest.splits:
        _print_inputs(manifest)
        print_table([["split", *shown], *zip(manifest.splits, *shown.values(), strict=True)])
        print()
    print_table([[name, _describe(name, stage)] for name, stage in manifest.stages.items()], left=2)
    runs = manifest.stages.get("regions", {}).get("ran", [])
    if places := dict.fromkeys(f"{r.get('gpu', r['device'])} in {r['precision']}" for r in runs):
        print()
        print(printable(f"Extracted on {', '.join(places)}."))
    for failure in dict.fromkeys(each for ran in runs for each in ran.get("failed_paths", [])):
        print(printable(f"A faster path failed, and was not used. {failure}."))


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _describe(name: str, stage: dict[str, Any]) -> str:
    settings = stage["settings"]
    if name == "regions":
        least, most = stage["min_regions"], stage["max_regions"]
        count = str(most) if least == most else f"{least} to {most}"
        maker = settings.get("detector") or f"imported {stage['identity'].get('imported')}"
        shape = f"{count} regions of {stage['feature_size']} {stage['dtype']} values each"
        return f"{counted(stage['images'], 'images')}, {shape} ({maker})"
    origin = " and ".join(stage["vocabulary_splits"])
    if name == "layouts":
        instances = counted(stage["instances"], "module instances")
        return f"{instances} in {origin} ({settings['parser']} parser)"
    if name == "answers" and not stage["answers"]:
        return "no answer is common enough; lower answers.min_count"
    if name == "answers":
        origin = "the given list" if settings["vocab"] else origin
        full = (
            f"; answers.top keeps {stage['kept_out']:,} more out" if stage.get("kept_out") else ""
        )
        return f"{counted(stage['answers'], 'answers')} from {origin}{full}"
    text = f"{stage['words']:,} words from {origin}; "
    if "glove_found" not in stage:
        return text + "no GloVe"
    return (
        text + f"GloVe covers {stage['glove_found']:,}, {stage['glove_coverage']:.1%} of the text"
    )


def print_set_aside(manifest: Manifest) -> None:
    records = manifest.set_aside
    if not records:
        return
    say(f"\nSet aside ({len(records):,}; manifest.json lists them all):")
    for bad in records[:SET_ASIDE_SHOWN]:
        named = bad.kind if bad.id is None else f"{bad.kind} {bad.id}"
        say(printable(f"  {named} ({bad.source}): {bad.reason}"))
    say("Mend them and run the same command again; it redoes only those.")


def print_estimate(estimate: Estimate) -> None:
    rows = [
        [name, *(f"{count:,}" for count in (split.questions, split.images, split.missing))]
        for name, split in estimate.splits.items()
    ]
    if rows:
        print_table([["split", "questions", "images", "images missing"], *rows])
        print()
    downloads = [f"{name} ({format_bytes(size)})" for name, size in estimate.downloads]
    free = f"; {format_bytes(estimate.free_bytes)} free" if estimate.free_bytes is not None else ""
    lines = [
        ["stages", ", ".join(estimate.stages)],
        ["images", f"{estimate.images:,} in all, {estimate.extracted:,} in the folder already"],
        ["downloads", ", ".join(downloads) or "none"],
        ["disk space", f"about {format_bytes(estimate.new_bytes)}{free}"],
    ]
    print_table(lines, left=2)
    print("\nDry run: nothing was downloaded or written.")
