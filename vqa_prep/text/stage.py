"""The tokens stage: words, their vocabulary, their ids and their GloVe vectors."""

import io
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.files import fingerprint
from vqa_prep.core.tables import value_counts
from vqa_prep.engine.stage import Figures, Values, VocabularyFile
from vqa_prep.engine.vocabulary import VocabularyStage
from vqa_prep.engine.workspace import read_table
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import EMBEDDINGS, WORDS
from vqa_prep.text import glove_files
from vqa_prep.text.columns import TOKENS, encode, tokenize_all
from vqa_prep.text.glove import embed
from vqa_prep.text.settings import TokenSettings
from vqa_prep.text.tokens import UNKNOWN_ID, build_words
from vqa_prep.text.vector_lines import vector_lines

MISSING_WORDS_SHOWN = 50


class TokenStage(VocabularyStage[TokenSettings]):
    """The stage that splits questions into words, numbers them, and stores their vectors."""

    name = "tokens"
    settings_type = TokenSettings
    suits_threads = True
    columns: ClassVar = {"tokens": TOKENS, "token_ids": pa.list_(pa.int32())}

    def identity(self) -> dict[str, Any]:
        settings, content, width = self.settings, None, None
        if glove_files.is_wanted(settings):
            source = glove_files.locate(settings)
            _, _, width = next(vector_lines(source))  # a wrong file stops the job before any work
            content = glove_files.content_hash(source)
        return {
            "version": self.version,
            "length": settings.length,
            "min_count": settings.min_count,
            "splits": list(settings.splits),
            "glove": content,
            "glove_width": width,
        }

    def downloads(self) -> list[tuple[str, int]]:
        named = glove_files.named_set(self.settings)
        if named is None or (glove_files.cache_folder() / named.archive).exists():
            return []
        return [(named.archive, named.size)]

    def check(self) -> None:
        if glove_files.is_wanted(self.settings) and not self.downloads():
            next(vector_lines(glove_files.locate(self.settings)))  # `identity` would hash it all

    def result_path(self, chunk: str) -> str:
        # No setting changes how a question is split, so the settings are not part of the name.
        return f"{WORK}/tokens/{fingerprint(self.name, chunk, self.version)}.parquet"

    def compute(self, rows: pa.Table) -> pa.Table:
        return pa.table({"tokens": tokenize_all(rows["question"].combine_chunks())})

    def vocabulary_paths(self) -> list[str]:
        return [WORDS, EMBEDDINGS] if glove_files.is_wanted(self.settings) else [WORDS]

    def read_counts(self, folder: Folder, path: str) -> Counter[str]:
        return Counter(value_counts(pc.list_flatten(read_table(folder, path)["tokens"])))

    def extend(self, entries: list[str], counts: Counter[str]) -> list[str]:
        return build_words(counts, self.settings, entries)

    def vocabulary(self, entries: list[str], counts: Counter[str]) -> Iterator[VocabularyFile]:
        lines = "".join(f"{word}\n" for word in entries)
        yield VocabularyFile(WORDS, lines.encode(), {"words": len(entries)})
        if embeddings := embed(entries, self.settings):
            np.save(saved := io.BytesIO(), embeddings.matrix)
            figures = _coverage(entries, embeddings.missing, counts)
            yield VocabularyFile(EMBEDDINGS, saved.getvalue(), figures)

    def encode(self, rows: pa.Table, vocabulary: list[str], metric: str) -> tuple[Values, Figures]:
        length, tokens = self.settings.length, rows["tokens"].combine_chunks()
        ids, counts = encode(tokens, vocabulary, length), pc.list_value_length(tokens).to_numpy()
        figures = {
            "tokens": int(np.minimum(counts, length).sum()),
            "unknown": int((ids == UNKNOWN_ID).sum()),
            "truncated": int((counts > length).sum()),
        }
        column = pa.FixedSizeListArray.from_arrays(ids.ravel(), length)
        return {"token_ids": column}, {self.name: figures}

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        glove = "no GloVe"
        if "glove_found" in entry:
            glove = (
                f"GloVe covers {entry['glove_found']:,}, {entry['glove_coverage']:.1%} of the text"
            )
        return f"{entry['words']:,} words from {' and '.join(entry['vocabulary_splits'])}; {glove}"


def _coverage(words: list[str], missing: list[str], counts: Counter[str]) -> dict[str, Any]:
    """Return the manifest's figures on how many of the counted words have a vector."""
    real = {word: counts[word] for word in words if counts[word]}  # without <pad> and <unk>
    absent = Counter({word: real[word] for word in missing if word in real})
    return {
        "glove_found": len(real) - len(absent),
        "glove_coverage": 1 - absent.total() / max(sum(real.values()), 1),
        "missing_words": absent.most_common(MISSING_WORDS_SHOWN),
    }
