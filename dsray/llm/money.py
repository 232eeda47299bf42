"""Prices, and the budget that calls are paid from."""

import math
import threading
from dataclasses import dataclass

from dsray.core.interfaces import ModelUnavailable

_SHORTEST_USEFUL_REPLY = 1000  # tokens


@dataclass(frozen=True)
class Price:
    """Dollars for one token."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return self.input * input_tokens + self.output * output_tokens


class Budget:
    """A call sets aside the most that it could cost before it is sent, so calls in flight can't overspend."""

    def __init__(self, dollars: float | None) -> None:
        self._left = math.inf if dollars is None else dollars
        self._in_flight = 0
        self._changed = threading.Condition()

    def reserve(self, price: Price, input_tokens: int, output_tokens: int) -> int:
        """Wait for enough money, and return how many output tokens it covers: fewer, if it is the last."""
        with self._changed:
            self._changed.wait_for(lambda: not self._in_flight or price.of(input_tokens, output_tokens) <= self._left)
            if price.of(input_tokens, min(output_tokens, _SHORTEST_USEFUL_REPLY)) > self._left:
                raise ModelUnavailable("max_cost", "What is left of --max-cost would not cover another call.")
            if price.of(input_tokens, output_tokens) > self._left:
                output_tokens = int((self._left - price.of(input_tokens, 0)) / price.output)
            self._left -= price.of(input_tokens, output_tokens)
            self._in_flight += 1
            return output_tokens

    def settle(self, reserved: float, charged: float) -> None:
        with self._changed:
            self._left += reserved - charged
            self._in_flight -= 1
            self._changed.notify_all()
