"""spaCy and Stanza, each with a tiny model that is trained here until it knows a few trees."""

import json
import socket
from pathlib import Path

import pytest

from tests.layouts.treebank import PAIRS, conllu_of, parse_of, text_of
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.layouts.lay_out import identify, lay_out
from vqa_prep.layouts.settings import LayoutSettings

LEARNT = PAIRS[:4]
QUESTIONS = [text_of(pair.ud) for pair in LEARNT]


def train_stanza(folder):
    from stanza.models import lemmatizer, parser, tagger

    trees = folder / "trees.conllu"
    trees.write_text(conllu_of([pair.ud for pair in LEARNT]))

    def train(trainer, name, options):
        files = {"train_file": trees, "eval_file": trees, "save_dir": folder / "en" / name}
        arguments = [text for key, path in files.items() for text in (f"--{key}", str(path))]
        trainer.main([*arguments, *f"--save_name tiny.pt --shorthand en_tiny {options}".split()])

    small = (
        "--lang en --no_pretrain --no_char --hidden_dim 32 --num_layers 1 --word_emb_dim 16 "
        "--deep_biaff_hidden_dim 16 --dropout 0 --word_dropout 0 --word_cutoff 0 --lr 0.02 "
        "--augment_nopunct 0 --max_steps 60 --eval_interval 60 --seed 1"
    )
    train(tagger, "pos", f"{small} --composite_deep_biaff_hidden_dim 8")
    train(parser, "depparse", f"{small} --optim adam")
    train(lemmatizer, "lemma", "--dict_only")
    models = {name: {"tiny": {}} for name in ("tokenize", "pos", "lemma", "depparse")}
    packages = {"default": dict.fromkeys(models, "tiny")}
    english = {"lang_name": "English", "packages": packages, **models}
    (folder / "resources.json").write_text(json.dumps({"en": english}))


def test_stanza_offline(tmp_path, monkeypatch):
    pytest.importorskip("stanza")
    train_stanza(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    monkeypatch.setenv("STANZA_RESOURCES_DIR", str(tmp_path))
    options = LayoutSettings("stanza")
    results = lay_out([*QUESTIONS, " ", "It's red. Isn't it?"], options, with_parse=True)
    assert [result.query for result in results[:4]] == [pair.paper for pair in LEARNT]
    assert results[1].parse.deps == ["cop", "det", "nsubj", "root"]
    assert not results[4].has_content
    assert results[5].parse.words == ["It", "'s", "red", ".", "Is", "n't", "it", "?"]
    assert results[5].parse.heads.count(0) == 2

    before = identify(options)
    (tmp_path / "en" / "pos" / "tiny.pt").unlink()
    assert identify(options) != before
    with pytest.raises(VqaPrepError, match=r"is not complete .* stanza\.download"):
        lay_out(QUESTIONS, LayoutSettings("stanza", stanza_dir=str(tmp_path)))


def test_missing_stanza_model_names_the_folder_that_stanza_uses(tmp_path):
    common = pytest.importorskip("stanza.resources.common")
    from vqa_prep.layouts.parsers.stanza_model import _default_folder

    package = Path(common.__file__).parents[1]
    assert _default_folder(package) == Path(common.USER_CACHE_DIR) / "resources"
    with pytest.raises(VqaPrepError, match=rf"python -c .*stanza\.download.*{tmp_path}"):
        identify(LayoutSettings("stanza", stanza_dir=str(tmp_path)))


def test_spacy_model_from_a_folder(tmp_path):
    spacy = pytest.importorskip("spacy")
    from spacy.training import Example

    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.to_disk(tmp_path / "blank")
    nlp.add_pipe("tagger")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    examples = []
    for tree in (parse_of(pair.clearnlp) for pair in LEARNT):
        heads = [head - 1 if head else i for i, head in enumerate(tree.heads)]
        gold = {"tags": tree.tags, "heads": heads, "deps": tree.deps}
        examples.append(Example.from_dict(nlp.make_doc(" ".join(tree.words)), gold))
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(30):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(tmp_path / "tiny")

    results = lay_out(QUESTIONS, LayoutSettings(f"spacy:{tmp_path / 'tiny'}"), with_parse=True)
    assert [result.query for result in results] == [pair.paper for pair in LEARNT]
    assert results[0].parse.heads == [2, 3, 0, 5, 3]
    with pytest.raises(VqaPrepError, match="lacks a parser"):
        lay_out(QUESTIONS, LayoutSettings(f"spacy:{tmp_path / 'blank'}"))


def test_missing_spacy_model_gives_its_command():
    pytest.importorskip("spacy")
    with pytest.raises(VqaPrepError, match="python -m spacy download en_core_web_xl"):
        identify(LayoutSettings("spacy:en_core_web_xl"))
