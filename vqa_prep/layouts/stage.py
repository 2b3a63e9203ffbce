"""The layouts stage. It divides up the distinct questions, so that each is parsed only once."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.files import fingerprint
from vqa_prep.core.processes import process_map
from vqa_prep.core.progress import counted
from vqa_prep.core.tables import value_counts
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import Figures, TextStage, Values, VocabularyFile
from vqa_prep.engine.workspace import Workspace, read_table, write_table
from vqa_prep.layouts import lay_out
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.layouts.stored import lay_out_stored
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import MODULES

PARSES_PER_SHARD = lay_out.BATCH
# A working column that lists each layout's modules, so that they can be counted. It is not written
# to the examples.
_MODULES = "layouts.modules"
_checked: set[str] = set()  # the stage records whose parser this process has hashed already


class LayoutStage(TextStage[LayoutSettings]):
    """Adds a query and a layout to each question, and counts modules such as `attend[truck]`."""

    name = "layouts"
    settings_type = LayoutSettings
    columns: ClassVar = {"query": pa.string(), "layout": pa.string(), "has_content": pa.bool_()}
    unit = "distinct questions"
    version = lay_out.VERSION
    suits_threads = True  # `encode` runs well in threads; parsing starts its own processes

    @classmethod
    def overlay(cls, base: Values, given: Values) -> Values:
        """Merge the given settings over `base`, dropping the old parser's files if it changes."""
        if "parser" in base and given.get("parser") not in (None, base["parser"]):
            base = {key: v for key, v in base.items() if key not in ("parses", "stanza_dir")}
        return base | given

    def identity(self) -> dict[str, Any]:
        return lay_out.identify(self.settings)

    def plan(self, work: Workspace, splits: Sequence[Split]) -> Iterator[Shard]:
        for questions in _distinct_questions(work.folder, splits):
            stem = f"{WORK}/layouts/{fingerprint(self.record.identity, questions)}"
            path, asked = f"{stem}.parquet", f"{stem}.json"
            if not work.is_done(path) and not work.folder.read_note(asked):
                work.folder.write_json(asked, questions)
            yield Shard(self, 0, work.folder.root, path, path, len(questions), asked)

    def run(self, shards: Sequence[Shard]) -> None:
        if (key := fingerprint(vars(self.record))) not in _checked:
            self.check_unchanged()
            _checked.add(key)
        workers = lay_out.workers_for(sum(shard.rows for shard in shards), self.settings)
        work = partial(lay_out_stored, settings=self.settings)
        schema = pa.schema(
            {"question": pa.string(), **self.columns, _MODULES: pa.list_(pa.string())}
        )
        with process_map(min(workers, len(shards) or 1)) as each:
            found = each(work, [(shard.root, shard.input) for shard in shards])
            for shard, columns in zip(shards, found, strict=True):
                shard.deliver(partial(write_table, pa.table(columns, schema=schema)))

    def results(self, work: Workspace, shards: list[Shard], chunks: list[str]) -> dict[str, str]:
        """Write the layouts of each chunk of questions to a file, and return those files by chunk.

        This method runs once for all chunks, in the planning process, so that no worker holds every
        layout.
        """
        parsed = pa.concat_tables(read_table(work.folder, shard.path) for shard in shards)
        asked = [read_table(work.folder, chunk, ["question"]) for chunk in chunks]
        rows = pc.index_in(pa.concat_tables(asked)["question"], parsed["question"])
        parsed, paths = parsed.drop_columns("question").combine_chunks(), {}
        for chunk, questions in zip(chunks, asked, strict=True):
            own, rows = rows[: len(questions)], rows[len(questions) :]
            paths[chunk] = work.write_joined(parsed.take(own), self.record.identity, chunk)
        return paths

    def encode(self, rows: pa.Table, vocabulary: list[str], metric: str) -> tuple[Values, Figures]:
        empty = rows["question"].filter(pc.invert(rows["has_content"])).to_pylist()
        return {}, {
            self.name: {"no_content": len(empty), "not_english": lay_out.count_foreign(empty)},
            "modules": value_counts(pc.list_flatten(rows[_MODULES])),
        }

    def final_file(self, totals: Mapping[str, Counter[str]]) -> tuple[VocabularyFile, int]:
        modules = lay_out.modules_json(totals["modules"])
        content = json.dumps(modules, indent=1).encode()
        return VocabularyFile(MODULES, content, {"instances": len(modules)}), len(modules)

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        splits, parser = " and ".join(entry["vocabulary_splits"]), entry["settings"]["parser"]
        return f"{counted(entry['instances'], 'module instances')} in {splits} ({parser} parser)"


def _distinct_questions(folder: Folder, splits: Sequence[Split]) -> Iterator[list[str]]:
    """Yield each distinct question once, in lists that become the shards.

    A question is grouped by the first chunk that has it, so that an edit changes few shards.
    """
    seen: set[str] = set()
    for split in splits:
        size = max(split.chunk_rows, default=1) if split.source.shard_size else PARSES_PER_SHARD
        for table in split.tables(folder, ["question"]):
            new = [q for q in pc.unique(table["question"]).to_pylist() if q not in seen]
            seen.update(new)
            yield from (new[start : start + size] for start in range(0, len(new), size))
