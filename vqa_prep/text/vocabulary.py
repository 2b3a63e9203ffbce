"""The word vocabulary."""

from collections.abc import Mapping, Sequence

from vqa_prep.text.settings import TokenSettings

SPECIAL_WORDS = ("<pad>", "<unk>")  # ids 0 and 1; the tokeniser cannot produce them


def build_words(
    counts: Mapping[str, int], settings: TokenSettings, keep: Sequence[str] = ()
) -> list[str]:
    """Return the words in id order: `keep`, then the commonest first, ties in string order."""
    words = list(keep or SPECIAL_WORDS)
    known = set(words)
    new = [word for word, n in counts.items() if n >= settings.min_count and word not in known]
    return words + sorted(new, key=lambda word: (-counts[word], word))
