"""Finds the span of each row's text that is its target."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression

from dsray.ml import Array, Context, Predict
from dsray.ml.task import SOURCES, SPAN_SOURCE
from dsray.recipes import Change, Profile, Recipe, recipe

WINDOW = 2  # words on each side that a word is judged by
MOST_WORDS = 300_000  # to train on
SPACE = {
    "C": {"low": 0.03, "high": 10.0, "log": True, "default": 0.3},
    "cut": {"low": 0.2, "high": 0.9, "default": 0.55},
}


@recipe
def spans(data: Profile) -> Recipe:
    return Recipe(
        "span tagger",
        "Rate each word of the text with a linear model, and answer with the best run of words.",
        when=bool(data.span_source),
        gain=20,
        seconds=0.2 + min(data.rows * data.text_length / 8, MOST_WORDS) * 5 / 1e5,
        improvements=[
            Change("wider window", "Judge each word by more of its neighbours.", {"WINDOW": 4}, slowdown=1.3),
            Change("shorter spans", "Keep only the surest words.", params={"cut": 0.75}),
            Change("longer spans", "Keep less sure words too.", params={"cut": 0.4}),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    hasher, features, weights = FeatureHasher(2**18, input_type="string"), [], []
    inside: list[bool] = []
    for place, (text, words, own) in enumerate(described(X)):
        if (start := text.find(y[place])) >= 0 and len(inside) < MOST_WORDS:
            features += own
            inside += [word.start() < start + len(y[place]) and word.end() > start for word in words]
            weights += [1.0 if context.weights is None else context.weights[place]] * len(words)
    model = LogisticRegression(C=context.params["C"], solver="liblinear", random_state=context.seed)
    model.fit(hasher.transform(features), inside, weights)
    slopes, intercept, cut = model.coef_[0].astype(np.float32), model.intercept_[0], context.params["cut"]

    def answer(text: str, words: list[re.Match[str]], own: list[list[str]]) -> str:
        if not words:
            return ""
        chances = 1 / (1 + np.exp(-(hasher.transform(own) @ slopes + intercept)))
        totals = np.r_[0, np.cumsum(chances - cut * chances.max())]
        end = int(np.argmax(totals - np.minimum.accumulate(totals)))
        return text[words[int(np.argmin(totals[:end]))].start() : words[end - 1].end()]

    return lambda rows: [answer(*row) for row in described(rows)]


def described(rows: pd.DataFrame) -> Iterator[tuple[str, list[re.Match[str]], list[list[str]]]]:
    """Yield each row's text, its words and their features. Other cells count as classes, or else as a question."""
    others = [name for name in SOURCES if name != SPAN_SOURCE]
    for text, *cells in rows[[SPAN_SOURCE, *others]].astype(str).fillna("").to_numpy():
        words = list(re.finditer(r"\S+", text))
        plain = [word[0].lower().strip(".,;:!?\"'()") for word in words]
        question = {word.strip("?.,") for cell in cells if len(cell.split()) > 2 for word in cell.lower().split()}
        classes = [f"{name}={cell}" for name, cell in zip(others, cells, strict=True) if len(cell.split()) <= 2]
        asked = np.r_[0, np.cumsum([word in question for word in plain])]
        features = []
        for k, word in enumerate(words):
            near = range(max(0, k - WINDOW), min(len(words), k + WINDOW + 1))
            shape = re.sub(r"(.)\1+", r"\1", re.sub(r"\d", "0", re.sub(r"[^\W\d]", "a", word[0])))[:6]
            own = [f"{other - k} {plain[other]}" for other in near]
            own += [
                f"shape {shape} {word[0][0].isupper()}",
                f"ends {plain[k][-3:]}",
                f"length {len(words).bit_length()}",
            ]
            own += [f"first {min(k, 5)}", f"last {min(len(words) - k, 5)}", f"asked {plain[k] in question}"]
            own += [
                f"asked within {reach} {asked[min(k + reach, len(words))] - asked[max(0, k - reach)]}"
                for reach in (4, 12)
            ]
            features.append(own + [f"{known} {feature}" for known in classes for feature in own])
        yield text, words, features
