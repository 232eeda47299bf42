"""A target that is a free text."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from dsray.core.errors import some_of
from dsray.core.options import Problem, TaskOptions
from dsray.core.targets.texts import closest_text, commonest_text
from dsray.data.labels import Target
from dsray.data.limits import LONGEST_CELL
from dsray.metrics.catalog import Metric, Reads
from dsray.problems.base import EncodedTarget, Given, InvalidPredictions, ProblemKind
from dsray.problems.packed_texts import pack_texts, unpack_texts
from dsray.problems.pooling import Pooling, Weights


@dataclass(frozen=True)
class Voting(Pooling):
    """Makes each row's text from the members' texts. In a tie the later member wins, which is the refit."""

    choose: Callable[[Sequence[str], Sequence[float]], str]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.choose.__name__

    def mix(self, members: Sequence[np.ndarray], weights: Weights) -> np.ndarray:
        untied = [weight + 1e-6 * place for place, weight in enumerate(weights)]
        rows = zip(*map(unpack_texts, members), strict=True)
        return pack_texts([texts[0] if len(set(texts)) == 1 else self.choose(texts, untied) for texts in rows])


class Text(ProblemKind):
    name: ClassVar[Problem] = "text"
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
        return Voting(closest_text if metric.startswith("word_") else commonest_text)

    def instructions(self) -> str:
        return "`y` holds texts. `predict` returns a list with one `str` for each row."

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        typical, longest = np.quantile(self.as_one_number(labels[:20_000]), [0.5, 0.99])
        return f"{some_of(targets)}: a text of about {typical:.0f} characters, and seldom over {longest:.0f}"

    def as_one_number(self, labels: np.ndarray) -> np.ndarray:
        return np.array([len(text) for text in labels], float)

    def row_errors(self, metric: str, labels: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, float]:
        return (labels != predicted).astype(float), 0.0


class Regions(Text):
    """Parts of an image, written as a text of a fixed form. An empty text says that the image has none."""

    may_be_empty = True
    text_form: ClassVar[str]

    @staticmethod
    @abstractmethod
    def is_well_formed(text: str) -> bool: ...

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        if (odd := next((text for text in target.text if not cls.is_well_formed(text)), None)) is not None:
            return f"{target.name!r} holds {odd[:40]!r}, and {cls.name} are {cls.text_form}"
        return super().fault_in(target, metric, several)

    def check(self, given: object, rows: int) -> np.ndarray:
        return self.read(super().check(given, rows).tobytes(), rows)

    def read(self, content: bytes, rows: int) -> np.ndarray:
        stored = super().read(content, rows)
        if (odd := next((text for text in unpack_texts(stored) if not self.is_well_formed(text)), None)) is not None:
            raise InvalidPredictions(f"predict returned {odd[:60]!r}; expected {self.text_form}")
        return stored

    def most_bytes_per_row(self, labels: np.ndarray | None = None) -> int:
        return 50_000 + super().most_bytes_per_row(labels)

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        return f"{super().describe(labels, classes, targets)}. It is empty in {(labels == '').mean():.0%} of the rows"
