"""The objects in each image, as boxes with a class."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, some_of
from dsray.core.targets.boxes import marks_no_boxes, pool_boxes, read_boxes
from dsray.metrics.catalog import Metric
from dsray.problems.base import EncodedTarget, Given
from dsray.problems.form import Form
from dsray.problems.pooling import Pooling
from dsray.problems.text import Regions, Voting

CORNERS, CORNER_AND_SIZE = ("x_min", "y_min", "x_max", "y_max"), ("x_min", "y_min", "width", "height")
_WORDS: tuple[str, ...] = ("class", "confidence", *CORNERS)
_GAP = r"[\s,`<>\[\]]+(?:and )?"
_START = rf"\b(?:x_?(?:min|1)?|left){_GAP}(?:y_?(?:min|1)?|top){_GAP}"
_DESCRIBED = {
    CORNERS: rf"{_START}(?:x_?(?:max|2)|right){_GAP}(?:y_?(?:max|2)|bottom)\b",
    CORNER_AND_SIZE: rf"{_START}w(?:idth)?{_GAP}h(?:eight)?\b",
}


class Boxes(Regions):
    name = "boxes"
    text_form = "six words for each box: `class confidence x_min y_min x_max y_max`, with no minimum above its maximum"

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "box_map@0.5"

    @staticmethod
    def is_well_formed(text: str) -> bool:
        try:
            _, confidences, corners = read_boxes(text)
        except ValueError:
            return False
        is_finite = (np.abs(corners) < 1e9).all() and ((confidences >= 0) & (confidences < 1e9)).all()
        return bool(is_finite and (corners[:, 2:] >= corners[:, :2]).all())

    def pooling(self, metric: str) -> Pooling:
        return Voting(pool_boxes)

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        form, words, filler = super().form(given, columns, target, metric)[0], _WORDS, ""
        if given.asked is not None:
            assert target.texts is not None
            classes = {name for text in target.texts for name in text.split()[::6]}
            filler = next((cell for cell in given.asked.iloc[:, 0] if cell), "")
            words = _sample_words(filler.split(), classes, given.description)
        form = form.model_copy(update={"box_words": words, "no_boxes": filler if marks_no_boxes(filler) else ""})
        return form, f"boxes as `{' '.join(words)}`", "the problem" if given.asked is None else "the description"

    def cells(self, form: Form, predicted: np.ndarray, rule: np.ndarray | None) -> pd.DataFrame:
        texts = [_in_words(text, form.box_words) or form.no_boxes for text in self.unpacked(predicted)]
        return pd.DataFrame({form.columns[0]: texts})

    def instructions(self) -> str:
        return (
            f"`y` holds each image's boxes as one `str`, with {self.text_form}. They are in pixels of the full image, "
            "and '' means none. `predict` returns a list with one such `str` for each row, with confidences up to 1."
        )

    def describe(self, labels: np.ndarray, classes: list[str], targets: list[str]) -> str:
        counts = Counter(name for text in labels for name in text.split()[::6])
        names = some_of((name for name, _ in counts.most_common()), 30)
        return f"{some_of(targets)}: about {counts.total() / len(labels):.1f} boxes an image, of the classes {names}"


def _sample_words(filler: list[str], classes: set[str], description: str) -> tuple[str, ...]:
    """Work out how the sample writes a box. Its numbers alone can't tell a size from a corner."""
    section = re.split(r"(?im)^\W*submission (?:file|format)", description)[-1]
    places = [words for words, pattern in _DESCRIBED.items() if re.search(pattern, section, re.IGNORECASE)]
    firsts = [("class", "confidence"), ("confidence", "class"), *[("confidence",)] * (len(classes) == 1)]
    if filler:
        firsts = [first for first in firsts if _fits(filler, first, classes)]
    if len(firsts) > 1:
        named = re.findall(r"(?i)\b(class|label|category|confidence)", section)
        order = tuple(dict.fromkeys("confidence" if word.lower() == "confidence" else "class" for word in named))
        firsts = [first for first in firsts if first == order]
    if len(places) != 1 or len(firsts) != 1:
        raise DsrayError(
            "Can't tell how the submission writes a box. Say it in description.md under `Submission format`, as in "
            "`class confidence x_min y_min x_max y_max` or `confidence x y width height`."
        )
    return *firsts[0], *places[0]


def _fits(filler: list[str], first: tuple[str, ...], classes: set[str]) -> bool:
    cells = dict(zip(first, filler, strict=False))
    is_share = re.fullmatch(r"0?\.\d+|[01](\.0*)?", cells.get("confidence", ""))
    return len(filler) % (len(first) + 4) == 0 and bool(is_share) and cells.get("class", min(classes)) in classes


def _in_words(text: str, words: tuple[str, ...]) -> str:
    classes, confidences, corners = read_boxes(text)
    numbers = dict(zip((*CORNERS, "width", "height"), [*corners.T, *(corners[:, 2:] - corners[:, :2]).T], strict=True))
    cells = {
        name: [f"{value:.7g}" for value in values] for name, values in (numbers | {"confidence": confidences}).items()
    }
    cells["class"] = list(classes)
    return " ".join(cells[word][box] for box in range(len(classes)) for word in words)
