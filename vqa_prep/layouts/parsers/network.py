"""The built-in tagger and parser: a BiLSTM with biaffine arcs (Dozat and Manning), in numpy.

Weights are 8-bit integers and LSTM outputs are rounded to integers too. Every float32 matrix
product then sums integers below 2**24, which is exact in any order, so a sentence's tree does not
depend on its neighbours in the batch or on the number of threads.
"""

import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.layouts.parsers.decoding import best_heads

LEVELS = 255  # an LSTM output of 1.0; 255 * 127 * 256 inputs stays below 2**24
SPELLING_ROWS = 4096
ROOT = "<root>"
_BATCH_WORDS = 1024  # keeps a layer's gates in the processor's cache

Sentence = tuple[str, ...]
Analysis = tuple[list[str], list[int], list[str]]  # tags, heads (from 1; 0 is the root), labels


@lru_cache(maxsize=1 << 16)
def spelling_rows(word: str) -> tuple[int, ...]:
    """Return a word's rows in the spelling table: hashes of its endings, start and kind.

    These are all that the network knows of a word outside its vocabulary.
    """
    shape = "letters" if word.isalpha() else "number" if word[0].isdigit() else "other"
    parts = (f"1{word[-1:]}", f"2{word[-2:]}", f"3{word[-3:]}", f"<{word[:2]}", shape)
    return tuple(zlib.crc32(part.encode(errors="replace")) % SPELLING_ROWS for part in parts)


def read_names(folder: Path) -> dict[str, Any]:
    """Return a model's words, lemmas, tags and labels."""
    return json.loads(gzip.decompress((folder / "names.json.gz").read_bytes()))


class Network:
    """The trained tagger and parser, loaded from a model folder."""

    def __init__(self, folder: Path) -> None:
        names = read_names(folder)
        self.word_rows = {word: row for row, word in enumerate(names["words"])}
        self.lemmas: dict[str, dict[str, str]] = names["lemmas"]
        self._tags, self._labels = (
            np.array(names["tags"], object),
            np.array(names["labels"], object),
        )
        with np.load(folder / "weights.npz", allow_pickle=False) as stored:
            self._weights = {
                name: array if name == "words" else array.astype(np.float32)
                for name, array in stored.items()
            }

    def analyse(self, sentences: Sequence[Sentence]) -> dict[Sentence, Analysis]:
        """Tag and parse each distinct sentence of lower-case words."""
        by_length = defaultdict(list)
        for sentence in dict.fromkeys(sentences):
            by_length[len(sentence)].append(sentence)
        words = dict.fromkeys([ROOT, *chain.from_iterable(sentences)])
        rows = {word: row for row, word in enumerate(words)}
        gates = self._word_gates(list(words))
        found: dict[Sentence, Analysis] = {}
        # Sentences of one length need no padding and no mask.
        for length, group in by_length.items():
            size = _BATCH_WORDS // (length + 1) + 1
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                ids = [[rows[word] for word in column] for column in zip(*batch, strict=True)]
                roots = [0] * len(batch)
                found.update(zip(batch, self._run(gates[np.array([roots, *ids])]), strict=True))
        return found

    def _word_gates(self, words: list[str]) -> np.ndarray:
        """Return each word's input to the first LSTM layer, which is the same in every sentence."""
        weights = self._weights
        rows = [self.word_rows.get(word, 0) for word in words]
        vectors = weights["words"][rows] * weights["words.scale"][rows, None]
        vectors += weights["spelling"][[spelling_rows(word) for word in words]].sum(axis=1)
        peak = np.abs(vectors).max(axis=1, keepdims=True)
        gates = np.rint(vectors * (LEVELS / peak)) @ weights["input0"]
        gates *= peak
        gates *= weights["input0.scale"]
        gates += weights["input0.bias"]
        return gates

    def _run(self, gates: np.ndarray) -> Iterator[Analysis]:
        """Tag and parse a batch of sentences of one length, given their first-layer inputs."""
        states = self._lstm(gates, "recurrent0")  # [T, B, 2H]; position 0 is the root
        states = self._lstm(self._linear(states, "input1"), "recurrent1").transpose(1, 0, 2)
        states = np.ascontiguousarray(states)  # [B, T, 2H]
        tags = self._linear(states, "tag").argmax(axis=2)

        # These inputs are not whole numbers, so use double precision to keep rounding out of ties.
        hidden = self._linear(states, "hidden").astype(np.float64)
        as_child, as_head, label_child, label_head = np.split(hidden, 4, axis=2)
        weights = self._weights
        wanted = _project(np.maximum(as_child, 0), weights["arc"], weights["arc.bias"])
        heads = best_heads(wanted @ np.maximum(as_head, 0).transpose(0, 2, 1))  # [B, T]
        pairs = label_child + label_head[np.arange(len(heads))[:, None], heads]
        scores = _project(np.maximum(pairs, 0), weights["label"], weights["label.bias"])
        # Label 0 is ROOT, which belongs to the root and to no other word.
        labels = np.where(heads == 0, 0, scores[..., 1:].argmax(axis=2) + 1)
        return zip(
            self._tags[tags[:, 1:]].tolist(),
            heads[:, 1:].tolist(),
            self._labels[labels[:, 1:]].tolist(),
            strict=True,
        )

    def _linear(self, states: np.ndarray, name: str) -> np.ndarray:
        output = states.reshape(-1, states.shape[2]) @ self._weights[name]
        output *= self._weights[f"{name}.scale"]
        output += self._weights[f"{name}.bias"]
        return output.reshape(*states.shape[:2], -1)

    def _lstm(self, gates: np.ndarray, name: str) -> np.ndarray:
        """Run both directions over `gates` [T, B, 2 * 4H], the projected inputs."""
        steps, batch = gates.shape[:2]
        matrices, scales = self._weights[name], self._weights[f"{name}.scale"]
        width = matrices.shape[2]  # `matrices` is [direction, gate, H, H]
        gates = gates.reshape(steps, batch, 2, 4, width).transpose(0, 2, 3, 1, 4)
        states = np.empty((steps, batch, 2, width), np.float32)
        for direction, (first, *rest) in enumerate((range(steps), range(steps)[::-1])):
            # The state starts at zero, so the first step needs no product.
            state, cell = _lstm_step(gates[first, direction].copy(), np.zeros(1, np.float32))
            states[first, :, direction] = state
            for step in rest:
                values = state @ matrices[direction]  # [gate, B, H]
                values *= scales[direction]
                values += gates[step, direction]
                state, cell = _lstm_step(values, cell)
                states[step, :, direction] = state
        return states.reshape(steps, batch, -1)


def _lstm_step(gates: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the new state and cell, [B, H] each, in the memory of `gates` [4, B, H]."""
    # sigmoid(x) = (tanh(x / 2) + 1) / 2. The stored weights already include the division of x.
    np.tanh(gates, out=gates)
    gates[:3] += 1
    enter, keep, show, candidate = gates
    keep *= cell
    enter *= candidate
    cell = np.add(keep, enter, out=keep)
    cell *= 0.5
    show *= np.tanh(cell, out=candidate)
    show *= LEVELS / 2
    return np.rint(show, out=show), cell


def _project(values: np.ndarray, matrix: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return (values.reshape(-1, len(matrix)) @ matrix + bias).reshape(*values.shape[:2], -1)
