"""Find the GloVe file that a setting means, downloading a named set once."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.core.transfer import download_zip
from vqa_prep.text.settings import TokenSettings


@dataclass(frozen=True)
class NamedSet:
    archive: str
    size: int  # of the archive, roughly
    width: int


NAMED_SETS = {
    **{f"6B.{n}d": NamedSet("glove.6B.zip", 862_000_000, n) for n in (50, 100, 200, 300)},
    "42B.300d": NamedSet("glove.42B.300d.zip", 1_880_000_000, 300),
    "840B.300d": NamedSet("glove.840B.300d.zip", 2_180_000_000, 300),
    **{
        f"twitter.27B.{n}d": NamedSet("glove.twitter.27B.zip", 1_520_000_000, n)
        for n in (25, 50, 100, 200)
    },
    "2024.wikigiga.300d": NamedSet("glove.2024.wikigiga.300d.zip", 1_700_000_000, 300),
    "2024.dolma.300d": NamedSet("glove.2024.dolma.300d.zip", 1_700_000_000, 300),
}


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("vqa-prep") / "glove"


def is_wanted(settings: TokenSettings) -> bool:
    return settings.glove.lower() != "none"


def named_set(settings: TokenSettings) -> NamedSet | None:
    name = settings.glove.lower().removeprefix("glove.")
    return next((found for key, found in NAMED_SETS.items() if key.lower() == name), None)


def locate(settings: TokenSettings) -> Source:
    """Return the vectors' file. The network is used only for a named set not yet in the cache."""
    if named := named_set(settings):
        archive = cache_folder() / named.archive
        try:
            download_zip(f"{settings.mirror.rstrip('/')}/{named.archive}", archive)
        except VqaPrepError as error:
            raise VqaPrepError(f"{error} tokens.glove also takes a file, or none.") from None
        return Source(str(archive), prefer=rf"\.{named.width}d\.txt$")
    if not input_exists(settings.glove):
        raise VqaPrepError(
            f"tokens.glove is {settings.glove}, which is neither a file nor one of: "
            f"none, {', '.join(NAMED_SETS)}."
        )
    return Source(settings.glove, prefer=r"\.300d\.txt$")


def content_hash(source: Source) -> str:
    """Identify the content without reading gigabytes on every run."""
    if member := source.member():
        return f"crc32:{member.CRC:08x}:{member.file_size}"
    note = cache_folder() / "hashes.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(note.read_bytes())
    before = dict(known)
    digest = files.cached_sha256(files.absolute(source.location), known)
    if known != before:  # a read-only home only costs the next run this hash again
        with suppress(OSError), files.atomic_path(note) as temporary:
            temporary.write_text(json.dumps(known))
    return f"sha256:{digest}"
