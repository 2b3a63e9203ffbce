"""Train NMN on batches, and on the same batches one question at a time, and compare the speeds.

Both sides make one optimiser step for each batch, and both have their data in memory.
"""

import argparse
import time

import numpy as np
import torch

from vqa_prep.models.data import MakeBatch, cut, epoch_order, open_split
from vqa_prep.models.initialize import describe_data, fit_inputs, fit_settings
from vqa_prep.models.learner import answer_loss, make_optimizer
from vqa_prep.models.nmn import Nmn
from vqa_prep.models.settings import load_settings


def questions_per_second(model, settings, steps):
    """Time training. Each step is a list of (batch, targets), whose gradients add up."""
    optimizer, seconds = make_optimizer(model, settings.optimizer), []
    for parts in steps:
        started = time.process_time()
        optimizer.zero_grad()
        for batch, targets in parts:
            (answer_loss(model(batch), targets, settings.loss) / settings.batch_size).backward()
        optimizer.step()
        seconds.append(time.process_time() - started)
    return settings.batch_size / np.median(seconds[2:])  # the first steps warm up


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a prepared folder, such as SHAPES")
    parser.add_argument("--preset", default="pixels")
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for modules in ("fixed", "learned"):
        settings = load_settings("nmn", arguments.preset, {"modules": modules, "batch_size": 100})
        examples = open_split(arguments.folder, "train", settings)
        shape = describe_data([examples], settings)
        model, collate = Nmn(fit_settings(settings, shape, examples), shape), MakeBatch(shape)
        fit_inputs(model, [examples], settings)
        rows = cut(epoch_order([examples], 0, 0), settings.batch_size)[: arguments.steps]
        items = [[examples[row] for row in batch] for batch in rows]
        batched = questions_per_second(model, settings, [[collate(each)] for each in items])
        singly = [[collate([item]) for item in each] for each in items]
        single = questions_per_second(model, settings, singly)
        print(
            f"{modules} modules: {batched:,.0f} questions a CPU second in batches of "
            f"{settings.batch_size}, {single:,.0f} one by one: {batched / single:.1f} times"
        )


if __name__ == "__main__":
    main()
