"""Find the GloVe file that a setting means, downloading a named set once."""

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
    """A set of Stanford's GloVe vectors that `tokens.glove` can name, such as 6B.300d."""

    archive: str
    size: int  # of the archive, roughly, in bytes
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
    """Return the folder in the user's cache that GloVe is downloaded to."""
    from platformdirs import user_cache_path

    return user_cache_path("vqa-prep") / "glove"


def is_wanted(settings: TokenSettings) -> bool:
    """Return whether the settings ask for word vectors at all."""
    return settings.glove.lower() != "none"


def named_set(settings: TokenSettings) -> NamedSet | None:
    """Return the set that `tokens.glove` names, or None if it is a file or none."""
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
    """Return a text that identifies a file's content, without reading gigabytes on every run."""
    if member := source.member():
        return f"crc32:{member.CRC:08x}:{member.file_size}"
    hashes = files.HashCache(cache_folder() / "hashes.json")
    digest = hashes.sha256(files.absolute(source.location))
    with suppress(OSError):  # with a read-only home, the next run hashes the file again
        hashes.save()
    return f"sha256:{digest}"
