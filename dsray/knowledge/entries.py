"""Tricks and cases, and how they are ranked for a task."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import yaml

from dsray.core.utils.files import bundled

Similarity = Callable[[str, Sequence[str]], Sequence[float]]

_LABEL_WEIGHT = 0.8
_SIGNS = {
    "image": r"\b(images?|photos?|pixels?|segmentation|png|jpe?g|dicom)\b",
    "audio": r"\b(audio|speech|spectrograms?|wav|flac|ogg|mp3)\b",
    "text": r"\b(nlp|texts?|tf-?idf|sentences?|tweets?|reviews?|essays?)\b",
    "time series": r"\b(time.series|forecast\w*|lags?)\b",
    "tabular": r"\b(tabular|csv|dataframe|lightgbm|xgboost|columns?)\b",
}


@dataclass(frozen=True)
class KnowledgeEntry:
    name: str
    labels: frozenset[str]
    description: str  # what it is matched by
    content: str  # what a model is shown
    sign: str = ""  # a pattern in code that has it already


def load_tricks() -> list[KnowledgeEntry]:
    tricks = yaml.safe_load(bundled("knowledge/tricks.yaml").read_bytes())
    return [
        KnowledgeEntry(t["name"], frozenset(t["kinds"]), f"{t['name']}. {t['advice']}", t["advice"], t.get("sign", ""))
        for t in tricks
    ]


def labels_in(text: str) -> frozenset[str]:
    """Return the kinds of task that a text speaks of."""
    return frozenset(label for label, signs in _SIGNS.items() if re.search(signs, text, re.IGNORECASE))


def rank(
    entries: Sequence[KnowledgeEntry], labels: frozenset[str], description: str, similarity: Similarity
) -> list[KnowledgeEntry]:
    """Sort the best first: mostly by sharing a kind with the task, and then by likeness to its description."""
    likeness = similarity(description, [entry.description for entry in entries]) if entries else []
    scores = [
        _LABEL_WEIGHT * bool(entry.labels & labels) + (1 - _LABEL_WEIGHT) * alike
        for entry, alike in zip(entries, likeness, strict=True)
    ]
    return [entries[place] for place in sorted(range(len(entries)), key=lambda place: -scores[place])]


def shared_words(query: str, texts: Sequence[str]) -> list[float]:
    """Return the cosine similarity of the texts' words, with rare words weighing more."""
    words = [set(re.findall(r"\w{3,}", text.lower())) for text in (query, *texts)]
    counts = Counter(word for text in words for word in text)

    def weight(some: set[str]) -> float:
        return math.fsum(math.log((1 + len(words)) / counts[word]) ** 2 for word in some)

    return [weight(words[0] & text) / math.sqrt(weight(words[0]) * weight(text) or 1) for text in words[1:]]
