"""A target that is a free text."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dsray.core.errors import some_of
from dsray.core.options import TaskOptions
from dsray.data.labels import Target
from dsray.data.limits import LONGEST_CELL
from dsray.metrics.catalog import Metric, Reads
from dsray.problems.base import EncodedTarget, Given, InvalidPredictions, ProblemKind
from dsray.problems.packed_texts import pack_texts, unpack_texts
from dsray.problems.pooling import Pooling, Weights


class Voting(Pooling):
    """Takes each row's text with the most weight behind it. In a tie the later member wins, which is the refit."""

    def mix(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        texts, weights = [unpack_texts(member) for member in members[::-1]], weights[::-1]
        support = [sum(w * (own == other) for w, other in zip(weights, texts, strict=True)) for own in texts]
        return pack_texts(np.stack(texts)[np.argmax(support, axis=0), np.arange(len(texts[0]))])


class Text(ProblemKind):
    name = "text"
    target_type = "texts"

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "exact_match"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        return "Only one target can be a text" if several else None

    @classmethod
    def encode(cls, given: Given, metric: Metric) -> EncodedTarget:
        codes, texts = pd.factorize(given.targets[0].text)
        return EncodedTarget(codes, texts=texts.to_numpy(dtype=object))

    def packed(self, values: np.ndarray) -> np.ndarray:
        return pack_texts(values)

    def unpacked(self, stored: np.ndarray) -> np.ndarray:
        return unpack_texts(stored)

    def check(self, given: object, rows: int) -> np.ndarray:
        texts, expected = np.asarray(given, dtype=object), f"expected texts of shape ({rows},)"
        if texts.shape not in ((rows,), (rows, 1)):
            raise InvalidPredictions(f"predict returned shape {texts.shape}; {expected}")
        if others := [text for text in texts.flat if not isinstance(text, str)]:
            kind = type(others[0]).__name__
            raise InvalidPredictions(f"{len(others)} of predict's values are no str, such as a {kind}; {expected}")
        return pack_texts(texts.ravel())

    def read(self, content: bytes, rows: int) -> np.ndarray:
        if not content or len(content) % rows:
            raise InvalidPredictions("the job's output is damaged, or its texts are far longer than the targets")
        return np.frombuffer(content, f"S{len(content) // rows}")

    def most_bytes_per_row(self, labels: np.ndarray | None = None) -> int:
        return LONGEST_CELL if labels is None else 1000 + 16 * int(self.as_one_number(labels[:1000]).mean())

    def trial_predictions(self, labels: np.ndarray, options: TaskOptions) -> dict[Reads, np.ndarray]:
        return {"texts": labels}

    def pooling(self, metric: str) -> Pooling:
        return Voting()

    def surrogate_loss(self, metric: str) -> None:
        return None

    def instructions(self) -> str:
        return "`y` holds texts. `predict` returns a list with one `str` for each row."

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        typical, longest = np.quantile(self.as_one_number(labels[:20_000]), [0.5, 0.99])
        return f"{some_of(targets)}: a text of about {typical:.0f} characters, and seldom over {longest:.0f}"

    def as_one_number(self, labels: np.ndarray) -> np.ndarray:
        return np.array([len(text) for text in labels], float)

    def row_errors(self, metric: str, labels: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, float]:
        return (labels != predicted).astype(float), 0.0
