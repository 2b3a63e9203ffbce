"""Turn a parsed question into its query."""

from collections.abc import Callable
from dataclasses import replace

from vqa_prep.core.query import Query
from vqa_prep.layouts import universal
from vqa_prep.layouts.rules.comparisons import Comparison, read_comparison
from vqa_prep.layouts.rules.concepts import describe
from vqa_prep.layouts.rules.constructions import Reading, interpret_question
from vqa_prep.layouts.rules.detail import full_arguments, paper_arguments
from vqa_prep.layouts.rules.opening import find_opening
from vqa_prep.layouts.rules.phrases import tidy_sentence
from vqa_prep.layouts.tree import Parse, Word, build_sentences

# The argument of a query whose question names nothing to look at, such as "what is this?".
ANYTHING = Query("thing")


def to_query(parse: Parse, detail: str = "paper") -> tuple[Query, bool]:
    """Return the query, and whether the question gave it any word to attend to."""
    sentences = build_sentences(parse)
    words = [word for sentence in sentences for word in sentence]
    reading = _read(sentences, is_universal=not universal.LABELS.isdisjoint(parse.deps))
    # Clear the links to parents, so that reference counting frees the tree.
    for word in words:
        word.head = None
    cut = paper_arguments if detail == "paper" else full_arguments
    if isinstance(reading, Comparison):
        return _compare(reading, cut), True
    queries, has_content = [], False
    for part in _separate_things(reading):
        arguments = cut(part)
        has_content = has_content or bool(arguments)
        query = Query(part.root, tuple(arguments) or (ANYTHING,))
        queries.append(Query("not", (query,)) if part.negated else query)
    if len(queries) == 1:
        return queries[0], has_content
    both = Query("and", tuple(queries))
    return Query("not", (both,)) if reading.negated else both, has_content


def _compare(comparison: Comparison, cut: Callable[[Reading], list[Query]]) -> Query:
    """Return a comparison's query, with all its words if `cut` would make the sides the same."""
    first, second = (Query(side.root, tuple(cut(side))) for side in comparison.sides)
    if first == second and cut is not full_arguments:  # "the red cube" and "the blue cube"
        return _compare(comparison, full_arguments)
    query = Query(comparison.operator, (first, second))
    return Query("not", (query,)) if comparison.negated else query


def _read(sentences: list[list[Word]], is_universal: bool) -> Reading | Comparison:
    """Return the meaning of the first sentence that asks something, with the others as context."""
    if is_universal:
        for words in sentences:
            universal.convert(words)
    sentences = [words for words in map(tidy_sentence, sentences) if words]
    if not sentences:
        return Reading("what", [], [], [])
    openings = [find_opening(words) for words in sentences]
    asking = next((i for i, o in enumerate(openings) if o.form != "statement"), 0)
    question, before = sentences.pop(asking), sentences[asking - 1] if asking else []
    if comparison := read_comparison(question, openings[asking], before):
        return comparison
    reading = interpret_question(question, openings[asking])
    reading.context += [concept for words in sentences for concept in describe(words[0].root())]
    return reading


def _separate_things(reading: Reading) -> list[Reading]:
    """Split "is there a cat and a dog", or "and no dog", into one question for each thing.

    As one query, it would look for a single place that is both a cat and a dog.
    """
    if reading.root != "is":
        return [reading]
    concepts = reading.subject + reading.predicate
    position = len(reading.subject) if reading.predicate and not reading.is_existence else 0
    members = concepts[position].target if concepts and concepts[position].name == "and" else []
    are_things = reading.is_existence and any(member.kind == "thing" for member in members)
    if not are_things and (reading.negated or not any(member.negated for member in members)):
        return [reading]
    parts = []
    for member in members:
        said = [replace(member, negated=False), *concepts[position + 1 :]]
        parts.append(
            replace(reading, subject=concepts[:position], predicate=said, negated=member.negated)
        )
    return parts
