"""Train the built-in parser on the teacher's parses, and write it as numpy reads it.

    python -m scripts.train_parser LABELS vqa_prep/layouts/model

LABELS comes from scripts.label_questions. spaCy's en_core_web_lg supplies the initial word
vectors and the lemma table.
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import spacy
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.support.data import DATA
from scripts.parser_corpus import divide_teacher_parses, read_docs
from scripts.parser_export import export, lemma_table
from vqa_prep.layouts.parsers.network import ROOT, SPELLING_ROWS, spelling_rows
from vqa_prep.layouts.words import body, split_sentences, split_words

COMMON_WORDS = 24_000  # beside those of the training questions
WIDTH, PAIR_WIDTH, DROPOUT = 128, 80, 0.3
BATCH_WORDS = 700


@dataclass
class Example:
    """One training sentence, with the teacher's tags, heads and labels."""

    words: tuple[str, ...]
    tags: list[str]
    heads: list[int]
    labels: list[str]


def examples_of(doc: Any) -> list[Example]:
    """Return the doc's sentences, where the teacher split words and sentences as we do."""
    words = split_words(doc.text)
    if words != [token.text for token in doc]:
        return []
    examples, start = [], 0
    for sentence in split_sentences(words):
        lower = body(sentence)
        tokens = doc[start : start + len(lower)]
        heads = [0 if token.head == token else token.head.i - start + 1 for token in tokens]
        if heads.count(0) == 1 and all(0 <= t.head.i - start < len(lower) for t in tokens):
            examples.append(
                Example(lower, [t.tag_ for t in tokens], heads, [t.dep_ for t in tokens])
            )
        start += len(sentence)
    return examples


def word_vectors(nlp: Any, counts: Counter[str]) -> tuple[list[str], torch.Tensor]:
    """Return the vocabulary, commonest first, and its vectors reduced to WIDTH by PCA."""
    vectors = nlp.vocab.vectors
    ranked = (nlp.vocab.strings[k] for k in sorted(vectors.key2row, key=vectors.key2row.get))
    plain = (word.lower() for word in ranked if word.isascii() and word.isalpha())
    common = list(dict.fromkeys(plain))[:COMMON_WORDS]
    seen = [word for word, n in counts.most_common() if n > 1 or nlp.vocab.has_vector(word)]
    words = list(dict.fromkeys(["<unknown>", ROOT, *seen, *common]))
    table = torch.from_numpy(np.stack([nlp.vocab.get_vector(word) for word in words]))
    known = table.any(dim=1)
    table[known] -= table[known].mean(dim=0)
    table = table @ torch.linalg.eigh(table.T @ table).eigenvectors[:, -WIDTH:]
    return words, table / table.std()


class Parser(nn.Module):
    """The network of `parsers/network.py` in PyTorch, for training."""

    def __init__(self, vectors: torch.Tensor, tuned: int, tags: int, labels: int) -> None:
        super().__init__()
        self.vectors = vectors
        self.project = nn.Linear(WIDTH, WIDTH, bias=False)
        self.tuning = nn.Embedding(tuned, WIDTH, padding_idx=0)  # only for frequent words
        self.spelling = nn.EmbeddingBag(SPELLING_ROWS, WIDTH, mode="sum")
        nn.init.zeros_(self.tuning.weight)
        nn.init.zeros_(self.spelling.weight)
        self.lstms = nn.ModuleList(
            nn.LSTM(inputs, WIDTH, bidirectional=True) for inputs in (WIDTH, 2 * WIDTH)
        )
        self.tag = nn.Linear(2 * WIDTH, tags)
        self.hidden = nn.Linear(2 * WIDTH, 4 * PAIR_WIDTH)
        self.arc = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)
        self.label = nn.Linear(PAIR_WIDTH, labels)

    def embed(self, rows: torch.Tensor) -> torch.Tensor:
        tuned = torch.where(rows < self.tuning.num_embeddings, rows, 0)
        return self.project(self.vectors[rows]) + self.tuning(tuned)

    def forward(
        self, rows: torch.Tensor, spellings: torch.Tensor, heads: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Score tags, heads and (given `heads`) labels. Inputs are [B, T], with the root first."""
        states = self.embed(rows) + self.spelling(spellings.flatten(0, 1)).view(*rows.shape, -1)
        states = states.transpose(0, 1)
        for lstm in self.lstms:
            states = lstm(self.drop(states))[0]
        states = self.drop(states).transpose(0, 1)
        as_child, as_head, label_child, label_head = self.hidden(states).chunk(4, dim=2)
        arcs = self.arc(as_child.relu()) @ as_head.relu().transpose(1, 2)
        pairs = label_child + label_head[torch.arange(len(heads))[:, None], heads]
        return self.tag(states), arcs, self.label(pairs.relu())

    def drop(self, states: torch.Tensor) -> torch.Tensor:
        """Apply dropout with one mask for all positions, which is cheaper to draw than one each."""
        return states * F.dropout(torch.ones_like(states[:1]), DROPOUT, self.training)


def encode(examples: list[Example], names: dict[str, list[str]]) -> list[list[torch.Tensor]]:
    """Return rows, spellings, tags, heads and labels for each sentence length."""
    words, tags, labels = (
        {name: i for i, name in enumerate(names[kind])} for kind in ("words", "tags", "labels")
    )
    groups = defaultdict(list)
    for example in examples:
        groups[len(example.words)].append(
            (
                [words.get(word, 0) for word in (ROOT, *example.words)],
                [spelling_rows(word) for word in (ROOT, *example.words)],
                [0, *(tags.get(tag, 0) for tag in example.tags)],
                [0, *example.heads],
                [0, *(labels.get(label, 0) for label in example.labels)],
            )
        )
    return [[torch.tensor(c) for c in zip(*group, strict=True)] for group in groups.values()]


def batches(groups: list[list[torch.Tensor]]) -> list[list[torch.Tensor]]:
    """Return one epoch's batches in random order, each of about BATCH_WORDS words."""
    found = []
    for group in groups:
        count, length = group[0].shape
        for chosen in torch.randperm(count).tensor_split(count * length // BATCH_WORDS + 1):
            found.append([column[chosen] for column in group])
    random.shuffle(found)
    return found


@torch.no_grad()
def whole_trees(model: Parser, groups: list[list[torch.Tensor]]) -> float:
    """Return the share of sentences in which every word's best-scoring head is the teacher's."""
    model.eval()
    right = [(model(g[0], g[1], g[3])[1].argmax(2) == g[3])[:, 1:].all(1) for g in groups]
    return float(torch.cat(right).float().mean())


def train(model: Parser, groups: list[Any], check: list[Any], epochs: int) -> None:
    frequency = torch.bincount(torch.cat([group[0].flatten() for group in groups]))
    # The chance of hiding a word. Hiding rare ones teaches the model to parse unknown words.
    forget = 0.01 + 0.15 / (0.5 + frequency)
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True
    )
    steps = epochs * len(batches(groups))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, steps, pct_start=0.04, anneal_strategy="linear", cycle_momentum=False
    )
    for epoch in range(1, epochs + 1):
        model.train()
        for rows, spellings, *targets in batches(groups):
            rows = torch.where(torch.rand(rows.shape) < forget[rows], 0, rows)
            losses = [
                F.cross_entropy(scores[:, 1:].flatten(0, 1), gold[:, 1:].flatten(), reduction="sum")
                for scores, gold in zip(model(rows, spellings, targets[1]), targets, strict=True)
            ]
            optimizer.zero_grad()
            ((0.5 * losses[0] + losses[1] + 0.5 * losses[2]) / BATCH_WORDS).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
        score = whole_trees(model, check)
        print(f"epoch {epoch}: {score:.1%} of trees, {time.process_time():.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("labels", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=int, default=24)
    arguments = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)

    docs = divide_teacher_parses(arguments.data)[0]
    # Progress is measured on 500 other questions, so the set-aside ones influence no choice.
    watched, docs = docs[:500], docs[500:]
    docs += [
        doc for path in sorted(arguments.labels.glob("*.train.spacy")) for doc in read_docs(path)
    ]
    examples = [example for doc in docs for example in examples_of(doc)]
    print(f"{len(examples)} sentences from {len(docs)} questions", flush=True)
    counts = Counter(word for example in examples for word in example.words)
    nlp = spacy.load("en_core_web_lg", exclude=["tok2vec", "tagger", "parser", "senter", "ner"])
    words, vectors = word_vectors(nlp, counts)
    lemmas = lemma_table(nlp, words)
    names = {
        "words": words,
        "tags": sorted({tag for example in examples for tag in example.tags}),
        "labels": ["ROOT", *sorted({x for e in examples for x in e.labels} - {"ROOT"})],
    }
    tuned = 2 + sum(count >= 5 for count in counts.values())
    model = Parser(vectors, tuned, len(names["tags"]), len(names["labels"]))
    check = encode([example for doc in watched for example in examples_of(doc)], names)
    train(model, encode(examples, names), check, arguments.epochs)
    export(model, {**names, "lemmas": lemmas}, arguments.output)


if __name__ == "__main__":
    main()
