"""Rows to put in order within each query, by a numeric relevance."""

from dsray.data.labels import Target
from dsray.metrics.catalog import Metric
from dsray.problems.base import EncodedTarget, Given
from dsray.problems.form import Form
from dsray.problems.regression import Regression

_HIGHEST_GRADE = 30


class Ranking(Regression):
    name = "ranking"
    errors_shown_as = None

    @classmethod
    def usual_metric(cls, given: Given) -> str:
        return "ndcg@10"

    @classmethod
    def fault_in(cls, target: Target, metric: Metric, several: bool) -> str | None:
        if several or target.numbers is None or target.numbers.min() < 0:
            return f"Ranking needs one target whose relevances are numbers from 0, and {target.name!r} is not that"
        if metric.name.startswith("ndcg") and target.numbers.max() > _HIGHEST_GRADE:
            return f"ndcg doubles the gain with each grade, so {target.name!r} is too large for it. Use linear_ndcg"
        return None

    def form(self, given: Given, columns: list[str], target: EncodedTarget, metric: Metric) -> tuple[Form, str, str]:
        return super().form(given, columns, target, metric)[0], "scores, the highest to rank first,", "the problem"

    def instructions(self) -> str:
        return (
            "`y` holds each row's relevance, and `context.groups` its query. A query's rows are not next to one "
            "another. `predict` returns a score for each row, of shape (n,). Only the order within a query is scored, "
            "but keep the scores near the scale of `y`, so that they can be blended."
        )
