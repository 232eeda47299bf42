"""Writes each row's text by analogy with the training rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Prefix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin

from dsray.ml import Array, Context, Predict
from dsray.ml.media import row_texts
from dsray.ml.task import SOURCES
from dsray.recipes import Change, Profile, Recipe, recipe

NEAREST = False
ENDING = 6  # the most characters that a rule looks at


@recipe
def analogy(data: Profile) -> Recipe:
    nearest = "Give a new row the answer of the training row that looks most like it."
    return Recipe(
        "analogy",
        "Answer a known row as before, and rewrite a new one as training rows with the same ending were rewritten.",
        when=data.problem == "text" and bool(data.sources),
        gain=5,
        seconds=0.1 + data.rows * 40 / 1e6,
        improvements=[
            Change("nearest row", nearest, {"NEAREST": True}, slowdown=4),
            Change("longer endings", "Compare more of each text's end.", {"NEAREST": False, "ENDING": 12}),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    weights = np.ones(len(y)) if context.weights is None else context.weights
    answers = commonest(zip(row_texts(X), y, weights, strict=True))
    return fit_nearest(answers) if NEAREST else fit_rules(X, y, weights, answers)


def fit_nearest(answers: dict[str, str]) -> Predict:
    known = list(answers)[-50_000:]
    tfidf = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), sublinear_tf=True, max_features=100_000)
    vectors = tfidf.fit_transform([f"^{text[:2000]}$" for text in known])

    def predict(rows: pd.DataFrame) -> list[str]:
        texts = row_texts(rows)
        new = list(set(texts) - set(answers)) or [""]
        new_vectors = tfidf.transform([f"^{text[:2000]}$" for text in new])
        nearest = dict(zip(new, pairwise_distances_argmin(new_vectors, vectors, metric="cosine"), strict=True))
        return [answers[text if text in answers else known[nearest[text]]] for text in texts]

    return predict


def fit_rules(X: pd.DataFrame, y: Array, weights: Array, answers: dict[str, str]) -> Predict:
    def shared_start(name: str) -> float:
        pairs = zip(X[name][-2000:].astype(str).fillna(""), y[-2000:], strict=True)
        return float(np.mean([Prefix.similarity(*pair) for pair in pairs]))

    source = max(SOURCES, key=shared_start)  # the column whose texts begin most like their targets
    by_source = commonest(zip(X[source].astype(str).fillna(""), y, weights, strict=True))
    rules = commonest((end, rule, 1) for cell, target in by_source.items() for end, rule in rewritings(cell, target))
    fallback = Counter(y).most_common(1)[0][0]

    def rewrite(text: str) -> str:
        for length in range(min(len(text), ENDING), -1, -1):
            if rule := rules.get(text[len(text) - length :]):
                return text[: len(text) - rule[0]] + rule[1]
        return fallback

    def predict(rows: pd.DataFrame) -> list[str]:
        pairs = zip(row_texts(rows), rows[source].astype(str).fillna(""), strict=True)
        return [answers.get(text) or by_source.get(cell) or rewrite(cell) for text, cell in pairs]

    return predict


def rewritings(text: str, target: str) -> Iterator[tuple[str, tuple[int, str]]]:
    """Yield each ending that holds all that changed, with how many characters to cut and what to add."""
    if kept := Prefix.similarity(text, target):
        for length in range(len(text) - kept, min(len(text), ENDING) + 1):
            yield text[len(text) - length :], (len(text) - kept, target[kept:])


def commonest(votes: Iterable[tuple[str, Any, Any]]) -> dict[str, Any]:
    """Return the value with the most weight for each key."""
    counts: dict[str, Counter[Any]] = defaultdict(Counter)
    for key, value, weight in votes:
        counts[key][value] += weight
    return {key: count.most_common(1)[0][0] for key, count in counts.items()}
