"""Read a repository's card with the `datasets` library: its subsets, and what each declares."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq
import yaml
from datasets import DatasetInfo, Features, Image
from datasets.info import DatasetInfosDict
from datasets.packaged_modules.csv.csv import CsvConfig
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard, DatasetCardData

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.declared import Declared, class_names

MAX_CARD = 10_000_000  # characters
# The options of `datasets`' readers that change what a file's rows are, and that we do not follow.
# We find a table's delimiter ourselves.
_UNFOLLOWED = {
    "csv": {field.name for field in dataclasses.fields(CsvConfig)}
    - {"name", "version", "description", "data_dir", "data_files", "features", "chunksize"}
    - {"sep", "delimiter", "encoding", "names", "column_names", "keep_default_na", "na_filter"},
    "imagefolder": {"drop_metadata", "metadata_filenames"},
}


@contextmanager
def explaining_card(root: str) -> Iterator[None]:
    """Turn whatever a malformed card raises inside the library into one message."""
    try:
        yield
    except (
        *(yaml.YAMLError, RecursionError, AssertionError, AttributeError),
        *(LookupError, TypeError, ValueError),
    ) as error:
        why = " ".join(str(error).split())[:300]
        raise VqaPrepError(
            f"{root}/README.md: the card cannot be read ({why}). Mend it, or name the data files."
        ) from None


class Card:
    """The YAML header of a repository's README.md. A folder without one has an empty card."""

    def __init__(self, root: str) -> None:
        self._root = root
        # The library would miss the whole header for a space after its first `---`.
        text = re.sub(r"(?m)^---[ \t]+$", "---", self._text("README.md"))
        described = DatasetCard(text).data.to_dict()
        if not described and re.match(r"(?s)\s*---\n(.*\n)?configs:", text):
            raise ValueError("its header has no closing ---")
        described |= yaml.safe_load(self._text(".huggingface.yaml")) or {}
        self._info = described.get("dataset_info")
        listed = described.get("configs") or []
        self.configs = MetadataConfigs({str(c.get("config_name", "default")): c for c in listed})

    def declared(self, subset: str, builder: str | None, present: Collection[str]) -> Declared:
        """Return how a subset's files are read. `builder` is what `datasets` would read them with.

        `present` has the names of the repository's files.
        """
        config = self.configs.get(subset, {})
        for option in sorted(config.keys() & _UNFOLLOWED.get(builder or "", set())):
            raise VqaPrepError(
                f"{self._root}/README.md gives its reader the option {option}, which vqa-prep "
                "does not follow. Load the dataset with `datasets`, and pass it to `prepare` in "
                "Python; or name the data files."
            )
        info = self._info_of(subset, "dataset_infos.json" in present)
        features = (info and info.features) or Features()
        filters = config.get("filters") if builder in ("parquet", "imagefolder") else None
        if filters:
            pq.filters_to_expression(filters)  # raises if they are malformed
        return Declared(
            root=self._root,
            labels=class_names(features.to_dict()) or {},
            image_columns=[name for name, each in features.items() if isinstance(each, Image)],
            filters=json.loads(json.dumps(filters or [])),  # as the folder will store them
            encoding=str(config.get("encoding") or ""),
            column_names=[*map(str, config.get("column_names") or config.get("names") or ())],
        )

    def _info_of(self, subset: str, has_info_file: bool) -> DatasetInfo | None:
        """Return a subset's features: its config's, the card's, or those of dataset_infos.json."""
        own = self.configs.get(subset, {}).get("features")
        written = {"config_name": subset, "features": own} if own else self._info
        infos = DatasetInfosDict.from_dataset_card_data(DatasetCardData(dataset_info=written))
        if not infos and has_info_file:
            listed = json.loads(self._text("dataset_infos.json"))
            infos = {name: DatasetInfo.from_dict(each) for name, each in listed.items()}
        is_sole = len(infos) == 1 and subset == "default"
        return next(iter(infos.values())) if is_sole else infos.get(subset)

    def _text(self, name: str) -> str:
        path = f"{self._root}/{name}"
        return Source(path, errors="replace").text(MAX_CARD) if files.exists(path) else ""
