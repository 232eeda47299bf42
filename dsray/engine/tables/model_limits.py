"""The limits on a winner's size and on its time to predict."""

from collections.abc import Mapping

from dsray.core.node import Failure, Node
from dsray.core.options import Options
from dsray.core.utils.units import format_size

_REFIT_GROWTH = 1.4  # a refit has more rows than a fold, and often more trees


class ModelLimits:
    """Under limits, a node predicts with one model: its refit, or else its first fold's."""

    def __init__(self, options: Options) -> None:
        self._bytes, self._seconds = options.max_model_size, options.max_predict_time
        self._refits = options.refit

    def failure(self, size: int, seconds: float | None) -> Failure | None:
        """Return why one model can't be the winner, as a failure of the kind that a smaller model mends."""
        if self._bytes and size > self._bytes:
            message = f"its model takes {format_size(size)}, and max_model_size is {format_size(self._bytes)}"
            return Failure(kind="memory", message=message)
        if self._seconds and seconds and seconds > self._seconds:
            message = f"it takes {seconds:.2g} s to predict 1,000 rows, and max_predict_time is {self._seconds:g} s"
            return Failure(kind="timeout", message=message)
        return None

    def room_for(self, node: Node) -> float:
        """Return the bytes that its model may come to, which a blend counts on."""
        if not self._bytes:
            return float("inf")
        if None in node.model_bytes:
            return node.model_bytes[None]
        return min(self._bytes, node.model_bytes.get(0, 0) * (_REFIT_GROWTH if self._refits else 1))

    def to_leave_out(self, weights: Mapping[int, float], nodes: Mapping[int, Node]) -> int | None:
        """Return the member that gives the least for what it takes, if a blend is past a limit."""
        for limit, costs in (
            (self._bytes, {member: self.room_for(nodes[member]) for member in weights}),
            (self._seconds, {member: nodes[member].predict_seconds or 0 for member in weights}),
        ):
            if limit and len(weights) > 1 and sum(costs.values()) > limit:
                return max(weights, key=lambda member: costs[member] / weights[member])
        return None
