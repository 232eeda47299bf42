"""A mask for each image, as run lengths."""

import re

from dsray.core.targets.masks import mask_runs, pool_masks
from dsray.metrics.catalog import Metric
from dsray.problems.base import EncodedTarget, Given
from dsray.problems.form import Form
from dsray.problems.pooling import Pooling
from dsray.problems.text import Regions, Voting

_PAIRS = re.compile(r"\s*+(?:[0-9]{1,15}+\s++[0-9]{1,15}+(?:\s++|$))*+")


class Masks(Regions):
    name = "masks"
    text_form = "run lengths such as '1 3 10 2', whose runs rise from pixel 1 and don't overlap"

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "dice"

    @staticmethod
    def is_well_formed(text: str) -> bool:
        if not _PAIRS.fullmatch(text):
            return False
        starts, ends = mask_runs(text).T
        return bool((starts >= 0).all() and (ends > starts).all() and (starts[1:] >= ends[:-1]).all())

    def pooling(self, metric: str) -> Pooling:
        return Voting(pool_masks)

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        return super().form(given, columns, target, metric)[0], "run lengths", "the problem"

    def instructions(self) -> str:
        return (
            "`y` holds each image's mask as a `str` of pairs `start length`, or '' for an empty mask. Pixels count "
            "from 1 at the image's full size, down each column in turn unless the description says otherwise. "
            "`predict` returns a list with one such `str` for each row, with the runs in rising order."
        )
