"""Print what a folder holds, what a run did, and what a run would do."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from vqa_prep.core.logs import log
from vqa_prep.core.progress import counted, format_bytes

if TYPE_CHECKING:
    from vqa_prep.core.records import SetAside
    from vqa_prep.jobs.estimate import Estimate
    from vqa_prep.pipelines.options import PrepareResult
    from vqa_prep.store.manifest import Manifest

SET_ASIDE_SHOWN = 10
FILES_SHOWN = 3


def printable(text: object) -> str:
    """Return text with its control characters escaped, so that they cannot act on a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def print_table(rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Print aligned columns: the first `left` as text, and the others as numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if number < left else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def print_result(result: PrepareResult, output: str, seconds: float) -> None:
    """Print the summary at the end of a command that writes a folder."""
    from vqa_prep.jobs.stages import unit_of

    for note in result.notes:
        print(printable(note), end="\n\n")
    if result.estimate:
        return _print_estimate(result.estimate)
    if result.submitted:
        return print(result.submitted)
    took = f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
    did = ", ".join(
        f"{stage} {counted(rows, unit_of(stage))}" for stage, rows in result.computed.items()
    )
    if result.manifest is None:
        print(f"This share is done in {took}: {did or 'it had nothing to do'}.")
        if result.set_aside:
            print(f"Images set aside: {len(result.set_aside):,}.")
        print(f"When all shares are done, run the command without --task to finish {output}.")
        return
    print_manifest(result.manifest)
    for number, finding in enumerate(result.findings):
        print("\n" * (not number) + printable(f"Finding: {finding}"))
    size = format_bytes(sum(entry.bytes for entry in result.manifest.files))
    if result.changed:
        print(f"\nPrepared {output} ({size}) in {took}." + (f" Computed: {did}." if did else ""))
    else:
        print(f"\n{output} ({size}) is up to date; nothing to do.")
    splits = result.manifest.splits
    apart = [name for name, split in splits.items() if "images" not in split]
    if result.without_regions:
        print("Regions were left out: there are no images. Give them with --images.")
    elif apart and "regions" in result.manifest.stages:
        print(f"Without regions: {', '.join(apart)}. `prepare QUESTIONS --images` joins them.")
    print_set_aside(result.set_aside)


def _print_inputs(manifest: Manifest) -> None:
    """Say how each input was read, so that a wrong reading shows."""
    from vqa_prep.answers.metrics import title_of

    answers, rows = manifest.stages.get("answers", {}), []
    for name, split in manifest.splits.items():
        roles = (entry for role, entry in split["sources"].items() if role != "images")
        source = " + ".join(_file_names(entry["location"]) for entry in roles)
        rule = metric = "-"
        if "answers" in split:
            # Stored by an earlier release: splits without these two keys.
            rule = split.get("normalize", answers["settings"]["normalize"])
            is_single = split["metric"] == "consensus" and not answers.get("answer_lists", "votes")
            metric = title_of(split["metric"], split.get("one_answer", is_single))
        rows.append([name, split["format"], rule, metric, printable(source)])
    print_table([["split", "format", "answer rule", "metric", "read from"], *rows], left=5)
    print()


def _file_names(location: str) -> str:
    """Name the files of a location, the first few if there are many."""
    from vqa_prep.core.globs import places

    paths = [path.split("/") for path in places(location)]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):  # the shared folders
        paths = [path[1:] for path in paths]
    more = [f"{len(paths) - FILES_SHOWN:,} more"] if len(paths) > FILES_SHOWN else []
    return " + ".join([*map("/".join, paths[:FILES_SHOWN]), *more])


def print_manifest(manifest: Manifest) -> None:
    """Print a folder's splits and stages."""
    columns = {
        "questions": lambda s: f"{s['rows']:,}",
        "set aside": lambda s: f"{s['rows_in'] - s['rows']:,}",
        "unanswered": lambda s: f"{s['rows'] - s['answers']['answered']:,}",
        "images": lambda s: f"{s.get('images') or s['pictures']:,}",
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
    _print_left_out(manifest)
    print_table([[name, _describe(name, stage)] for name, stage in manifest.stages.items()], left=2)
    runs = manifest.stages.get("regions", {}).get("ran", [])
    if places := dict.fromkeys(f"{r.get('gpu', r['device'])} in {r['precision']}" for r in runs):
        print()
        print(printable(f"Extracted on {', '.join(places)}."))
    for failure in dict.fromkeys(each for ran in runs for each in ran.get("failed_paths", [])):
        print(printable(f"A faster path failed, and was not used. {failure}."))


def _print_left_out(manifest: Manifest) -> None:
    """Print how many rows each split leaves out on purpose, and why."""
    lines = []
    for name, split in manifest.splits.items():
        settings = split.get("input", {})
        named = {
            "by --where": " ".join(settings.get("where", ())),
            "by --exclude": ", ".join(split.get("exclude", ())).replace("split:", ""),
        }
        counts = {"by --exclude": 0} if "exclude" in split else {}
        reasons = [
            f"{count:,} {reason} {named.get(reason, '')}".strip()
            for reason, count in (counts | split.get("left_out", {})).items()
        ]
        if limit := settings.get("limit"):
            reasons.append(f"all after the first {limit}, by --limit")
        lines += [printable(f"Left out of {name}: {'; '.join(reasons)}.")] if reasons else []
    print(*lines, sep="\n", end="\n\n" if lines else "")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _describe(name: str, entry: dict[str, Any]) -> str:
    from vqa_prep.jobs.stages import stage_names, stage_type

    return stage_type(name).describe(entry) if name in stage_names() else "from another package"


def print_set_aside(records: Sequence[SetAside], in_folder: bool = True) -> None:
    """Log the first few bad records, and what to do about them."""
    if not records:
        return
    sys.stdout.flush()
    log.info(f"\nSet aside ({len(records):,}{'; manifest.json lists them all' * in_folder}):")
    for bad in records[:SET_ASIDE_SHOWN]:
        log.info(printable(f"  {bad}"))
    if in_folder:
        log.info("Mend them and run the same command again; it redoes only those.")
    elif (others := len(records) - SET_ASIDE_SHOWN) > 0:
        log.info(f"  and {others:,} more; with -o DIR, manifest.json lists them all.")


def _print_estimate(estimate: Estimate) -> None:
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
