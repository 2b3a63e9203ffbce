"""What an export prints last: the commands that train on it, and that score the result."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vqa_prep.interop.contents import Contents

_SPLITS_HINT = (
    "If the folder has no such split, prepare it with --val-fraction, or rename one here, as in "
    "--splits train,test=val."
)


@dataclass(frozen=True)
class Advice:
    """The commands and notes that an export prints. A command is a line for a POSIX shell."""

    title: str  # says where the commands run
    train: list[str]
    predict: list[str] = field(default_factory=list)  # writes predictions for val
    evaluate: str = ""
    notes: list[str] = field(default_factory=list)


def quoted(path: object) -> str:
    """Return a path quoted for a shell."""
    return shlex.quote(str(path))


def enter_checkout(root: Path, data: str, script: str, parts: tuple[str, ...] = ()) -> list[str]:
    """Return the shell commands that put the export where a trainer looks for its `data` folder.

    If the export already lies there, the command only enters the checkout. Otherwise the commands
    link the export, or only its `parts`.
    """
    checkout = Path(str(root).removesuffix(f"/{data}"))
    if checkout != root and (checkout / script).is_file():
        return [f"cd {quoted(checkout)}"]
    links = {f"{data}/{part}": root / part for part in parts} or {data: root}
    # ln cannot replace a folder. mv can, and keeps it as data.~1~.
    return [
        f"ln -s {quoted(source)} {name}.new && mv -T --backup=numbered {name}.new {name}"
        for name, source in links.items()
    ]


def holds(path: Path) -> bool:
    """Tell whether `path` is a folder or a real file, and not a placeholder for openvqa or MMF."""
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as stream:
        return not stream.read(20).startswith((b'{"annotations": []}', b'{"stand_in"'))


def lacking(root: Path, needed: Mapping[str, str]) -> list[str]:
    """Return a note on what the trainer still lacks in `root`, or an empty list.

    `needed` maps each file that the trainer opens to a description of it. Files of earlier exports
    count as present.
    """
    absent = dict.fromkeys(what for name, what in needed.items() if not holds(root / name))
    if not absent:
        return []
    hint = f" {_SPLITS_HINT}" if any(what.endswith("questions") for what in absent) else ""
    return [f"Before it can train, {root} still needs: {', '.join(absent)}.{hint}"]


def evaluate_command(contents: Contents, predictions: str, metric: str | None = None) -> str:
    """Return the command that scores `predictions` on val, or "" if the folder cannot do that.

    `metric` is the one that these predictions need, whatever the split's own.
    """
    val = contents.split("val")
    if val is None or not val.answered or contents.answers() is None:
        return ""
    own = contents.manifest.splits[str(val.source)].get("metric")
    if (metric or own) == "aokvqa":
        return ""
    command = f"vqa-prep evaluate {predictions} {quoted(contents.folder)} --split {val.source}"
    return command if metric in (None, own) else f"{command} --metric {metric}"


def batch_size(contents: Contents, usual: int) -> int:
    """Return the `usual` batch size, or a smaller one with which train fills two batches.

    The trainers drop a partial batch, and openvqa fails if it has only one.
    """
    train = contents.split("train")
    return max(2, min(usual, train.rows // 2)) if train and train.rows else usual
