"""Batches that trainers take as they are."""

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import vqa_prep
from vqa_prep import Collate, ShardSampler


@pytest.fixture
def train(prepared):
    return vqa_prep.load(prepared / "out", "train")


def test_the_question_mask_and_the_cast(train):
    items = [train[0], train[1]]  # "What color is the truck?", "Is there a truck0?"
    assert Collate()(items)["question_mask"].sum(1).tolist() == [5, 4]
    assert Collate()(items)["features"].dtype == torch.float16
    assert Collate(dtype=torch.float32)(items)["features"].dtype == torch.float32


def test_a_loader_gives_targets_only_of_the_width_asked_for(train):
    assert "targets" not in next(iter(DataLoader(train, 2, collate_fn=Collate())))
    assert next(iter(DataLoader(train, 2, collate_fn=Collate(2))))["targets"].shape == (2, 2)


def test_the_sampler_keeps_shards_together_in_subsets_and_concatenations(train):
    data = ConcatDataset(
        [Subset(train, [11, 0, 5, 1, 10]), Subset(Subset(train, range(4, 12)), [0, 7, 1])]
    )
    order = list(ShardSampler(data, window=1))
    assert sorted(order) == list(range(8))
    shards = [(index < 5, data[index]["region_file"]) for index in order]
    assert shards == sorted(shards, key=shards.index)
    with pytest.raises(vqa_prep.VqaPrepError, match="not a list"):
        ShardSampler([1, 2])


@pytest.mark.parametrize("rows", [None, [3, 0]])
def test_trainer_keeps_the_targets_with_its_default_arguments(train, tmp_path, rows):
    from transformers import Trainer, TrainingArguments

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, features, region_mask, targets):
            seen.extend(train.answers[label] for label in targets.argmax(1))
            return {"loss": super().forward(features).sum()}

    data, count = Subset(train, rows) if rows else train, len(train.answers)
    arguments = TrainingArguments(tmp_path, num_train_epochs=1, save_strategy="no")
    Trainer(Model(12, count), arguments, Collate(count, torch.float32), data).train()
    assert sorted(seen) == sorted(data[index]["answers"][0] for index in range(len(data)))


def test_a_tokenizer_without_its_questions_says_what_to_set(train):
    with pytest.raises(vqa_prep.VqaPrepError, match="remove_unused_columns=False"):
        Collate(tokenizer=print)([{"features": train[0]["features"]}])
