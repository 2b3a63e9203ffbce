"""Fit the numbers of the calibrated modules: `python -m scripts.fit_search WORK NAME`.

It writes vqa_prep/grounding/fits/NAME.json and NAME.npy. WORK is a folder for the photographs'
features, which take about half an hour on two cores. Each fit is a logistic regression, on the
half of the photographs and words that scripts/search_labels.py sets apart for it.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from scripts import search_labels as labels
from vqa_prep.engine.stage import StageRecord
from vqa_prep.grounding.files import text_encoder
from vqa_prep.grounding.fit import FITS, Fit
from vqa_prep.layouts.rules.lexicon import COLOURS
from vqa_prep.models.calibrated import Attend, distinct, log_shares
from vqa_prep.regions.backends.open_vocab import THINGS
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest

# COCO names only specific things, so these teach the fit what a general word's logits mean.
GENERAL = {
    "animal": "bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe",
    "vehicle": "bicycle,car,motorcycle,airplane,bus,train,truck,boat",
    "furniture": "chair,couch,bed,bench,dining table",
    "fruit": "banana,apple,orange",
    "appliance": "microwave,oven,toaster,refrigerator",
    "bag": "backpack,handbag,suitcase",
}


def logistic(evidence, truths):
    """Return the weights of a logistic regression, by Newton's method with a slight ridge."""
    X, y = torch.cat(evidence).double(), torch.tensor(truths).double()
    weights, ridge = X.new_zeros(X.shape[1]), 1e-3
    for _ in range(30):
        p = (X @ weights).sigmoid()
        curvature = (X.T * p * (1 - p)) @ X + ridge * torch.eye(len(weights))
        weights -= torch.linalg.solve(curvature, X.T @ (p - y) + ridge * weights)
    return [round(weight, 3) for weight in weights.tolist()]


def scores_of(words, regions):
    """Return the scores [words, N] of one picture's regions."""
    return (words.probes.float() @ regions.features[0].float().T).half()


def best_regions(words, regions):
    scores = scores_of(words, regions).masked_fill(~regions.mask, -torch.inf)
    return scores[:, 1:].argmax(1) + 1


def fit_presence(attend, vectors, pictures):
    """Fit whether a picture has a word's thing."""
    names, present = [*labels.FIT_WORDS, *GENERAL], labels.present()
    words, evidence, truths = attend.prepare(vectors(names), False), [], []
    for name in sorted(pictures.keys() & present.keys()):
        V = pictures[name].features.expand(len(names), -1, -1)
        evidence.append(attend.evidence(words, V, best_regions(words, pictures[name])))
        truths += [not present[name].isdisjoint(GENERAL.get(w, w).split(",")) for w in names]
    return logistic(evidence, truths)


def fit_colour(attend, vectors, pictures):
    """Fit whether a thing's best box has a colour, from each encoder's logit for it."""
    apart = vectors(labels.FIT_COLOURS) - vectors(attend.fit.colours).mean(0)
    evidence, truths = [], []
    for name, thing, answer in labels.colours():
        if name in pictures:
            (best,) = best_regions(attend.prepare(vectors([thing]), False), pictures[name])
            products = (apart * pictures[name].features[0, best]).split(attend.parts, 1)
            columns = [*(part.sum(1) for part in products), torch.ones(len(apart))]
            evidence.append(torch.stack(columns, 1))
            truths += [colour == answer for colour in labels.FIT_COLOURS]
    return logistic(evidence, truths)


def fit_further(attend, vectors, pictures):
    """Fit whether a picture that has a thing has a second one."""
    evidence, truths = [], []
    for (name, word), boxes in labels.boxes().items():
        if name in pictures and word in labels.FIT_WORDS:
            regions, words = pictures[name], attend.prepare(vectors([word]), False)
            a = attend(words, scores_of(words, regions), regions.features, regions.mask)
            second = log_shares(distinct(a, regions.boxes)[0])[0, 0]
            evidence.append(torch.tensor([[second, 1]]))
            truths.append(len(boxes) > 1)
    return logistic(evidence, truths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("name")
    parser.add_argument("--output", type=Path, default=FITS)
    parser.add_argument("--set", action="append", default=[], help="for `prepare`")
    arguments = parser.parse_args()
    folders = labels.prepared(arguments.work, arguments.set)
    small, large = ({n: r for n, r in labels.pictures(f) if labels.is_for_fit(n)} for f in folders)
    stage = read_manifest(Folder(folders[0])).stages["regions"]
    identity, known = stage["identity"], {}
    encode = text_encoder(StageRecord(stage["settings"], identity))

    def vectors(words):
        if new := [word for word in words if word not in known]:
            known.update(zip(new, encode(new), strict=True))
        return torch.from_numpy(np.stack([known[word] for word in words]))

    def attend():
        return Attend(fit, identity["siglip_width"], identity["owlvit_width"])

    rivals, colours = sorted({*THINGS.split(), *labels.WORDS}), sorted(COLOURS)
    shipped = vectors([*rivals, *colours]).numpy()
    encoders = {key: identity[key] for key in ("siglip_sha256", "owlvit_sha256")}
    fit = Fit(encoders, [], [0.0, 0.0, 0.0], [], rivals, colours, known)
    fit = replace(fit, presence=fit_presence(attend(), vectors, small))
    fit = replace(fit, colour=fit_colour(attend(), vectors, small))
    fit = replace(fit, further=fit_further(attend(), vectors, large))

    content = {key: value for key, value in asdict(fit).items() if key != "vectors"}
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (arguments.output / f"{arguments.name}.json").write_text(f"{{\n{lines}\n}}\n")
    np.save(arguments.output / f"{arguments.name}.npy", shipped)
    print(f"presence {fit.presence}\ncolour {fit.colour}\nfurther {fit.further}")


if __name__ == "__main__":
    main()
