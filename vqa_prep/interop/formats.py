"""The names of the formats, and the options of an export."""

from dataclasses import dataclass
from typing import Literal

ImportFormat = Literal[
    "anderson-tsv", "lxmert-tsv", "ban-hdf5", "openvqa-npz", "mmf-npy", "vinvl-tsv"
]
ExportFormat = Literal["anderson-tsv", "lxmert", "ban", "openvqa", "mmf", "oscar", "webdataset"]


@dataclass(frozen=True)
class ExportOptions:
    splits: tuple[str, ...] = ()  # SPLIT, or SPLIT=NAME to write it under another name
    any_width: bool = False
    adaptive: bool | None = None  # ban; only False gives hengyuan-hu's layout
    minival: str | None = None  # lxmert: its own minival.json
    shard_size: int | None = None  # webdataset: images a tar
    glove: str | None = None  # ban: a named set or a file, in place of the folder's vectors
