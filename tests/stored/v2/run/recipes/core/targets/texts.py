"""Chooses one of several models' texts."""

from collections.abc import Sequence


def commonest_text(texts: Sequence[str], weights: Sequence[float]) -> str:
    """Return the text that has the most weight behind it."""
    support = dict.fromkeys(texts, 0.0)
    for text, weight in zip(texts, weights, strict=True):
        support[text] += weight
    return max(support, key=support.__getitem__)


def closest_text(texts: Sequence[str], weights: Sequence[float]) -> str:
    """Return the text whose words agree best with the others'."""
    words = [set(text.lower().split()) or {""} for text in texts]
    support = [
        sum(w * len(own & other) / len(own | other) for other, w in zip(words, weights, strict=True)) for own in words
    ]
    return texts[support.index(max(support))]
