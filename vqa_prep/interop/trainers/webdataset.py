"""Export WebDataset shards. A sample is one image with all its questions."""

import base64
import io
import json
import tarfile
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from vqa_prep.images.portable import ENDINGS
from vqa_prep.interop.contents import Contents, ExportSplit, Image
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice
from vqa_prep.interop.trainers.spec import ExportSpec

IMAGES_PER_SHARD = 2000  # about 300 MB of 36 float16 regions each
_INTERNAL = ("region_file", "region_row", "image_row")


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return the files to write: each split's tar files, a dataset card and the vocabularies."""
    splits = {split.name: split for split in contents.splits}

    grouping = threading.Lock()
    endings: list[set[str]] = []  # of the members of each shard that this run writes

    @lru_cache(1)  # shards are started split by split
    def questions(name: str) -> dict[Image, list[str]]:
        """Return a split's questions as JSON, by image. This holds its text in memory."""
        grouped: dict[Image, list[str]] = {}
        for image, row in contents.rows(splits[name].source, *contents.columns):
            record = {column: value for column, value in row.items() if column not in _INTERNAL}
            grouped.setdefault(image, []).append(json.dumps(record, default=_as_text))
        return grouped

    def write(split: ExportSplit, rows: range, path: Path) -> None:
        with grouping:
            asked = questions(split.name)
        with tarfile.TarFile(
            path, "w", format=tarfile.USTAR_FORMAT, copybufsize=1 << 20
        ) as archive:
            for row in rows:
                image = split.images[row]
                for ending, data in _sample(contents, image, asked.get(image, [])):
                    # WebDataset cuts a key at its first dot, so the image's name cannot be the key.
                    member = tarfile.TarInfo(f"{split.name}_{row:09d}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
                contents.on_read(1)
            endings.append({name.partition(".")[2] for name in archive.getnames()})

    size, outputs = options.shard_size or IMAGES_PER_SHARD, []
    for split in contents.splits:
        split.images.sort(key=contents.position)
        for number, start in enumerate(range(0, len(split.images), size)):
            rows = range(start, min(start + size, len(split.images)))
            name = f"{split.name}-{number:06d}.tar"
            outputs.append(Output(name, partial(write, split, rows), len(rows)))
    card = partial(_write_card, contents, options, endings)
    outputs.append(Output("README.md", card, filler=True))
    return outputs + [
        Output(entry.path, partial(_copy, contents, entry.path))
        for entry in contents.manifest.files
        if entry.stage == "vocab"
    ]


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return a command that opens the export with `datasets`."""
    code = "import datasets, sys; print(datasets.load_dataset(sys.argv[1]))"
    title = "Open it with the webdataset library, or with datasets"
    return advice.Advice(title, [f"python -c '{code}' {advice.quoted(root)}"])


def _write_card(
    contents: Contents, options: ExportOptions, endings: list[set[str]], path: Path
) -> None:
    """Write a README.md that gives `datasets` the columns' types.

    Without it, `datasets` would guess them from one split, which may have no answers.
    """
    whole = not options.splits
    has_numbers = all(isinstance(image.id, int) for image in contents.images)
    about = [("image_id", pa.int64() if has_numbers else pa.string())]
    arrays = {}
    if contents.has_regions or contents.pictures:
        about += [("image_name", pa.string())]
    if contents.has_regions:
        about += [("width", pa.int64()), ("height", pa.int64())]
        arrays = {k: v for k, v in contents.arrays(contents.images[0]).items() if k != "image_size"}
    asked = pa.struct([field for field in contents.schema if field.name not in _INTERNAL])
    about += [("questions", pa.list_(asked if len(asked) else pa.string()))]
    columns = [("__key__", pa.string()), ("__url__", pa.string()), ("json", pa.struct(about))]
    for name, values in arrays.items():
        row = pa.list_(pa.from_numpy_dtype(values.dtype))
        columns.append((f"{name}.npy", row if values.ndim == 1 else pa.list_(row)))
    features = _feature(pa.struct(columns))["struct"]
    if contents.pictures:
        # The shards of a killed run, or of a later export of other splits, may hold any format.
        is_known = whole and len(endings) == len([*path.parent.glob("*.tar")])
        held = set().union(*endings) if is_known else set(ENDINGS.values())
        features += [{"name": e, "dtype": "image"} for e in sorted(held & {*ENDINGS.values()})]
    header: dict[str, Any] = {"dataset_info": {"features": features}}
    if whole:  # other exports may add splits, which `datasets` then finds by their file names
        names = (split.name for split in contents.splits)
        header["configs"] = contents.card_config(options, "{}-*.tar", names)
    path.write_text(f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\nExported by vqa-prep.\n")


def _feature(kind: pa.DataType) -> dict[str, Any]:
    """Return a type as a dataset card writes it."""
    if pa.types.is_struct(kind):
        return {"struct": [{"name": field.name, **_feature(field.type)} for field in kind]}
    if pa.types.is_list(kind):
        inner = _feature(kind.value_type)
        return {"list": inner.get("struct") or inner.get("dtype") or inner}
    if pa.types.is_temporal(kind) or pa.types.is_binary(kind):  # see _as_text
        return {"dtype": "string"}
    return {"dtype": f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)}


def _as_text(value: object) -> str:
    """Return a value that JSON has no type for as text: a date or time, or bytes in base64."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _sample(contents: Contents, image: Image, questions: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the file ending and the bytes of each member of an image's sample."""
    about: dict[str, Any] = {"image_id": image.id}
    arrays = {}
    if contents.has_regions or contents.pictures:
        about["image_name"] = image.name
    if contents.has_regions:
        arrays = contents.arrays(image)
        about["width"], about["height"] = arrays.pop("image_size").tolist()
    yield "json", f'{json.dumps(about)[:-1]}, "questions": [{", ".join(questions)}]}}'.encode()
    for name, values in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, values)
        yield f"{name}.npy", buffer.getvalue()
    if image.picture is not None:
        yield contents.picture(image)


def _copy(contents: Contents, name: str, path: Path) -> None:
    path.write_bytes(contents.folder.read_bytes(name))


SPEC = ExportSpec(plan, advise, options=("shard_size", "images"), keeps_ids=True)
