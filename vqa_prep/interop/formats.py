"""The names of the formats, and the options of an export.

`--help` reads this module, so it imports nothing but the standard library.
"""

from dataclasses import dataclass
from typing import Literal

ImportFormat = Literal[
    "anderson-tsv", "lxmert-tsv", "ban-hdf5", "openvqa-npz", "mmf-npy", "vinvl-tsv"
]
# Each export's name, and the module whose `SPEC` describes it.
EXPORTS = {
    "anderson-tsv": "vqa_prep.interop.trainers.anderson",
    "lxmert": "vqa_prep.interop.trainers.lxmert",
    "ban": "vqa_prep.interop.trainers.ban",
    "openvqa": "vqa_prep.interop.trainers.openvqa",
    "mmf": "vqa_prep.interop.trainers.mmf",
    "oscar": "vqa_prep.interop.trainers.oscar",
    "webdataset": "vqa_prep.interop.trainers.webdataset",
    "hf": "vqa_prep.interop.chat.hf",
    "llava": "vqa_prep.interop.chat.llava",
}
SHARED_OPTIONS = ("splits", "any_width")  # every export takes these


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The options of `export`. One that only some formats read is None unless it was given."""

    splits: tuple[str, ...] = ()  # SPLIT, or SPLIT=NAME to write it under another name
    any_width: bool = False  # allow features whose width is not 2048
    adaptive: bool | None = None  # ban: False gives hengyuan-hu's layout
    minival: str | None = None  # lxmert: the path of LXMERT's own minival.json
    shard_size: int | None = None  # webdataset: images in a tar file
    glove: str | None = None  # ban: a named set or a file, in place of the folder's vectors
    images: bool | None = None  # webdataset: include the pictures; by default, if no regions
    prompt: str | None = None  # hf and llava: the user's turn, with {question} in it
