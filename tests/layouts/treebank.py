"""Model-labelled trees of the same questions in both schemes, and the queries they should give.

A word is written `text/tag/head/label`, with its lemma after `=` where that differs.
"""

from typing import NamedTuple

from vqa_prep.layouts.tree import Parse


class Pair(NamedTuple):
    ud: str
    clearnlp: str
    paper: str
    full: str


PAIRS = [
    Pair(
        "what/WDT/2/det color/NN/0/root is=be/VBZ/2/cop the/DT/5/det truck/NN/2/nsubj",
        "what/WDT/2/det color/NN/3/attr is=be/VBZ/0/ROOT the/DT/5/det truck/NN/3/nsubj",
        "color(truck)",
        "color(truck)",
    ),
    Pair(
        "is=be/VBZ/4/cop the/DT/3/det train/NN/4/nsubj modern/JJ/0/root",
        "is=be/VBZ/0/ROOT the/DT/3/det train/NN/1/nsubj modern/JJ/1/acomp",
        "is(train, modern)",
        "is(train, modern)",
    ),
    Pair(
        "is=be/VBZ/7/cop the/DT/3/det cat/NN/7/nsubj on/IN/7/case the/DT/7/det red/JJ/7/amod "
        "table/NN/0/root",
        "is=be/VBZ/0/ROOT the/DT/3/det cat/NN/1/nsubj on/IN/1/prep the/DT/7/det red/JJ/7/amod "
        "table/NN/4/pobj",
        "is(cat, on(table))",
        "is(cat, on(and(red, table)))",
    ),
    Pair(
        "is=be/VBZ/0/root there/EX/1/expl a/DT/4/det circle/NN/1/nsubj next/RB/1/advmod "
        "to/IN/8/case a/DT/8/det square/NN/5/obl",
        "is=be/VBZ/0/ROOT there/EX/1/expl a/DT/4/det circle/NN/1/attr next/RB/4/advmod "
        "to/IN/5/prep a/DT/8/det square/NN/6/pobj",
        "is(circle, next-to(square))",
        "is(circle, next-to(square))",
    ),
    Pair(
        "where/WRB/0/root is=be/VBZ/1/cop the/DT/4/det man/NN/6/nmod:poss 's/POS/4/case "
        "hat/NN/1/nsubj",
        "where/WRB/2/advmod is=be/VBZ/0/ROOT the/DT/4/det man/NN/6/poss 's/POS/4/case "
        "hat/NN/2/nsubj",
        "where(hat, of(man))",
        "where(hat, of(man))",
    ),
    Pair(
        "what/WP/5/obl are=be/VBP/5/aux:pass the/DT/4/det boxes=box/NNS/5/nsubj:pass "
        "made=make/VBN/0/root of/IN/1/case",
        "what/WP/6/pobj are=be/VBP/5/auxpass the/DT/4/det boxes=box/NNS/5/nsubjpass "
        "made=make/VBN/0/ROOT of/IN/5/prep",
        "material(box)",
        "material(box)",
    ),
    Pair(
        "how/WRB/2/advmod many/JJ/3/amod dogs=dog/NNS/7/nsubj are=be/VBP/7/cop not/RB/7/advmod "
        "in/IN/7/case front/NN/0/root of/IN/10/case the/DT/10/det door/NN/7/nmod",
        "how/WRB/2/advmod many/JJ/3/amod dogs=dog/NNS/4/nsubj are=be/VBP/0/ROOT not/RB/4/neg "
        "in/IN/4/prep front/NN/6/pobj of/IN/7/prep the/DT/10/det door/NN/8/pobj",
        "count(dog, not(in-front-of(door)))",
        "count(dog, not(in-front-of(door)))",
    ),
    Pair(
        "is=be/VBZ/6/cop the/DT/3/det bag/NN/6/nsubj on/IN/6/case the/DT/6/det bed/NN/0/root "
        "or/CC/10/cc under/IN/10/case the/DT/10/det bench/NN/6/conj",
        "is=be/VBZ/0/ROOT the/DT/3/det bag/NN/1/nsubj on/IN/1/prep the/DT/6/det bed/NN/4/pobj "
        "or/CC/4/cc under/IN/4/conj the/DT/10/det bench/NN/8/pobj",
        "which(bag, or(on(bed), under(bench)))",
        "which(bag, or(on(bed), under(bench)))",
    ),
    Pair(
        "is=be/VBZ/3/cop it/PRP/3/nsubj red/JJ/0/root ,/,/5/punct green/JJ/3/conj or/CC/7/cc "
        "blue/JJ/3/conj",
        "is=be/VBZ/0/ROOT it/PRP/1/nsubj red/JJ/1/acomp ,/,/3/punct green/JJ/3/conj or/CC/5/cc "
        "blue/JJ/5/conj",
        "which(or(red, green, blue))",
        "which(or(red, green, blue))",
    ),
    Pair(
        "what/WP/8/obj is=be/VBZ/8/aux the/DT/4/det man/NN/8/nsubj who/WP/7/nsubj "
        "is=be/VBZ/7/cop tall/JJ/4/acl:relcl holding=hold/VBG/0/root",
        "what/WP/8/dobj is=be/VBZ/8/aux the/DT/4/det man/NN/8/nsubj who/WP/6/nsubj "
        "is=be/VBZ/4/relcl tall/JJ/6/acomp holding=hold/VBG/0/ROOT",
        "what(man, hold)",
        "what(and(man, tall), hold)",
    ),
    Pair(
        "does=do/VBZ/4/aux the/DT/3/det bear/NN/4/nsubj look/VB/0/root happy/JJ/4/xcomp",
        "does=do/VBZ/4/aux the/DT/3/det bear/NN/4/nsubj look/VB/0/ROOT happy/JJ/4/acomp",
        "is(bear, happy)",
        "is(bear, happy)",
    ),
    Pair(
        "is=be/VBZ/4/cop the/DT/3/det bus/NN/4/nsubj full/JJ/0/root of/IN/6/case "
        "passengers=passenger/NNS/4/obl",
        "is=be/VBZ/0/ROOT the/DT/3/det bus/NN/1/nsubj full/JJ/1/acomp of/IN/4/prep "
        "passengers=passenger/NNS/5/pobj",
        "is(bus, full)",
        "is(bus, and(full, of(passenger)))",
    ),
    Pair(
        "what/WP/0/root is=be/VBZ/1/cop the/DT/4/det color/NN/1/nsubj of/IN/7/case the/DT/7/det "
        "horse/NN/4/nmod",
        "what/WP/2/attr is=be/VBZ/0/ROOT the/DT/4/det color/NN/2/nsubj of/IN/4/prep the/DT/7/det "
        "horse/NN/5/pobj",
        "color(horse)",
        "color(horse)",
    ),
    Pair(
        "is=be/VBZ/4/cop this/DT/4/nsubj not/RB/4/advmod New=new/NNP/0/root York=york/NNP/4/flat",
        "is=be/VBZ/0/ROOT this/DT/1/nsubj not/RB/1/neg New=new/NNP/5/compound York=york/NNP/1/attr",
        "not(is(new, york))",
        "not(is(and(new, york)))",
    ),
]

_UPOS = {"NN": "NOUN", "VB": "VERB", "JJ": "ADJ", "RB": "ADV", "WR": "ADV", "IN": "ADP"}
_UPOS |= {"DT": "DET", "WD": "DET", "CC": "CCONJ", "PO": "PART", ",": "PUNCT"}


def parse_of(tree: str) -> Parse:
    parse = Parse([], [], [], [], [])
    for word in tree.split():
        text, tag, head, dep = word.split("/")
        parse.words.append(text.partition("=")[0])
        parse.lemmas.append(text.rpartition("=")[2])
        parse.tags.append(tag)
        parse.heads.append(int(head))
        parse.deps.append(dep)
    return parse


def text_of(tree: str) -> str:
    return " ".join(parse_of(tree).words)


def conllu_of(trees: list[str], bare: bool = False) -> str:
    """With `bare`, there are universal tags but no Penn tags and no lemmas."""
    lines = []
    for tree in trees:
        p = parse_of(tree)
        lines.append(f"# text = {text_of(tree)}")
        for i, tag in enumerate(p.tags):
            lemma, xpos = ("_", "_") if bare else (p.lemmas[i], tag)
            features = "Number=Sing" if tag == "NN" else "_"
            cells = [i + 1, p.words[i], lemma, _UPOS.get(tag[:2], "PRON"), xpos, features]
            lines.append("\t".join(map(str, [*cells, p.heads[i], p.deps[i], "_", "_"])))
        lines.append("")
    return "\n".join(lines) + "\n"
