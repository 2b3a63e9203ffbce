"""Read datasets kept as several text files, where line i of each is about question i."""

from collections.abc import Iterator, Mapping

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source


def aligned_lines(paths: Mapping[str, str], encoding: str | None) -> Iterator[dict[str, str]]:
    """Yield each question's lines, one from every file, under the keys of `paths`."""
    columns = {key: _read(Source(path, encoding)) for key, path in paths.items()}
    if not _aligned(columns):  # empty lines are padding if the files agree without them
        columns = {key: list(filter(None, lines)) for key, lines in columns.items()}
    if not _aligned(columns):
        counts = ", ".join(f"{paths[key]} has {len(lines):,}" for key, lines in columns.items())
        raise VqaPrepError(f"These files must have one line for each question, but {counts}.")
    for lines in zip(*columns.values(), strict=True):
        if any(lines):
            yield dict(zip(columns, lines, strict=True))


def _read(source: Source) -> list[str]:
    lines = [line.strip() for line in source.lines()]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _aligned(columns: Mapping[str, list[str]]) -> bool:
    return len({len(lines) for lines in columns.values()}) == 1
