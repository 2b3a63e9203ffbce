import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vqa_prep.core.records import Regions
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import FileEntry, Manifest
from vqa_prep.store.publishing import publish
from vqa_prep.store.receipts import record
from vqa_prep.store.region_files import RegionWriter, StoredImage


@pytest.fixture(scope="session")
def adaptive(tmp_path_factory):
    """Question i is about image i, which has i % 4 regions that are all filled with i."""
    root = tmp_path_factory.mktemp("adaptive")
    folder, entries = Folder(root), []
    (root / "regions").mkdir()
    (root / "examples").mkdir()
    for shard in range(5):
        with RegionWriter(root, "float16") as writer:
            for i in range(8 * shard, 8 * shard + 8):
                boxes, features = np.full((i % 4, 4), i), np.full((i % 4, 3), i)
                regions = Regions(100 + i, 50, boxes, features, object_ids=np.arange(i % 4))
                writer.add(StoredImage(i, f"{i}.jpg", regions))
            writer.write(root / f"regions/{shard}.h5")
        entries.append(record(folder, f"regions/{shard}.h5", "regions", "", 8))
    rows = [
        {
            "question_id": i,
            "token_ids": [i, 0],
            "labels": [1, 2][: i % 3],
            "scores": [1.0, 0.5][: i % 3],
            "region_file": f"regions/{i // 8}.h5",
            "region_row": i % 8,
        }
        for i in range(40)
    ]
    for shard, part in enumerate((rows[:25], rows[25:])):
        path = f"examples/train-0000{shard}-of-00002.parquet"
        pq.write_table(pa.Table.from_pylist(part), root / path)
        entries.append(record(folder, path, "examples", "", len(part)))
    publish(folder, Manifest({"train": {"rows": 40}}, files=list(map(FileEntry.of, entries))))
    return root
