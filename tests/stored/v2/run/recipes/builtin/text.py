"""A linear model of the text columns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import log_target, table_remedies
from dsray.ml.tables import fit_table
from dsray.ml.task import CLASSIFIES
from dsray.recipes import Change, Profile, Recipe, Remedy, recipe

CHARACTERS = False
CLASS_RATIOS = False
MOST_TERMS = 200_000
SPACE = {"penalty": {"low": 0.005, "high": 10.0, "log": True, "default": 0.1 if CLASSIFIES else 1.0}}


@recipe
def text(data: Profile) -> Recipe:
    by_class = "Weight each term by how much likelier it is in one class than in the other."
    characters = "Add runs of two to five characters, which survive misspellings and endings."
    smaller = "Keep only the commonest words, to need less memory and time."
    return Recipe(
        "text model",
        "A linear model on the TF-IDF of words and word pairs.",
        when=data.tabular and data.texts > 0 and not data.quantile,
        gain=5,
        seconds=0.1 + data.rows * data.texts * 200 / 1e6,
        improvements=[
            Change("class ratios", by_class, {"CLASS_RATIOS": True}, when=data.problem in ("binary", "multilabel")),
            Change("character n-grams", characters, {"CHARACTERS": True}, slowdown=5),
            log_target(data),
        ],
        remedies=[
            Remedy(
                "smaller vocabulary", smaller, {"MOST_TERMS": 20000, "CHARACTERS": False}, kinds=("memory", "timeout")
            ),
            *table_remedies(),
        ],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_table(train, X, y, context)


def train(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    names = [name for name in X if isinstance(X[name].dtype, pd.StringDtype)] or list(X)
    shared = {"sublinear_tf": True, "max_features": MOST_TERMS, "min_df": 2, "strip_accents": "unicode"}
    # The pattern also matches an empty text's start, so the vocabulary is never empty.
    readers = [(name, TfidfVectorizer(token_pattern=r"\w+|[!?]|^", ngram_range=(1, 2), **shared)) for name in names]
    if CHARACTERS:
        readers += [(name, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared)) for name in names]
    terms = sparse.hstack([reader.fit_transform(X[name].astype(str).fillna("")) for name, reader in readers], "csr")
    if CLASS_RATIOS:
        rates = [(np.asarray((terms[y == k] > 0).sum(axis=0)).ravel() + 1) / (y == k).sum() for k in (0, 1)]
        term_weights = sparse.diags(np.sqrt(np.abs(np.log(rates[1] / rates[0]))))
        terms = terms @ term_weights
    if CLASSIFIES:
        model = LogisticRegression(C=1 / context.params["penalty"], max_iter=200).fit(terms, y, context.weights)
    else:
        model = Ridge(alpha=context.params["penalty"]).fit(terms, y, context.weights)

    def predict(rows: pd.DataFrame) -> Any:
        terms = sparse.hstack([reader.transform(rows[name].astype(str).fillna("")) for name, reader in readers], "csr")
        if CLASS_RATIOS:
            terms = terms @ term_weights
        return model.predict_proba(terms) if CLASSIFIES else model.predict(terms)

    return predict
